"""A verdict, laid out for people."""
