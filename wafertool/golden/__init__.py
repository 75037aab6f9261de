"""The golden image: learning it, scoring a photo against it, and listing the defects."""
