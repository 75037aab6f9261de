"""Usage: python api.py LAYOUT PHOTO"""

import sys
from pathlib import Path

from wafertool.inspection import inspect

layout, photo = map(Path, sys.argv[1:])
summary = inspect(layout, photo, Path("result"))
print(f"{summary['defects']} defects; the report is result/report.html")
