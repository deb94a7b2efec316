"""The work folder: outputs named by what went into them, and the files that hold them."""
