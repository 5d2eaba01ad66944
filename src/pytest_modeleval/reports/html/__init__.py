"""Pages that are one file each and work offline."""
