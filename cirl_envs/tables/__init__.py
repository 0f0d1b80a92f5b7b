"""Reading a table as people save it: its file, its cells, and the part that each column plays."""
