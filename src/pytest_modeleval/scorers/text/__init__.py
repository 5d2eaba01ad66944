"""Ways of reading text that several scorers share. There is no scorer here, and each file stands alone.

markdown.py      tells code blocks from prose
json_parsing.py  strict JSON, and JSON objects among prose
phrases.py       finds phrases from a list, as whole words
unicode.py       classes of characters, and normalising in linear time
"""
