"""Tables as people save them: a file's rows, its header, its numbers, and then features."""
