"""From an address to labelled rows: `fetch`, then `formats`, then `rows`."""
