"""Suite files, their data and their templates."""
