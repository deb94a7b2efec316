"""From batches to labelled rows with keys, their split, and the audit of them."""
