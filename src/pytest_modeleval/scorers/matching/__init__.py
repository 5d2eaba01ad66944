"""Scorers that take the reply as it stands, without searching it for a stated answer.

plain_text.py   `exact`, `contains` and `regex`
json_schema.py  `json_schema`: the reply is JSON of a given shape
json_fields.py  `json_fields`: how many fields of an extracted record are right
"""
