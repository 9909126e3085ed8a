"""Times Tenter and its peers side by side: python -m bench --help."""
