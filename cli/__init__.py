"""The command line: parses, calls a flow or a pipeline function, prints."""
