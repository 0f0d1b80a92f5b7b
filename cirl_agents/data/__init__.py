"""Demonstrations: collecting, reading, writing and checking them, and estimates made from them."""
