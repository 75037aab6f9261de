"""Array filters and measurements that know nothing of layouts."""
