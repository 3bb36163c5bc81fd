"""The experiments of bench/speed.py, one a module."""
