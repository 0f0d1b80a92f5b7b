"""Tables as people save them: reading logs from them, and writing ours."""
