"""The same work in acpq and in acpx. acpx does not sync, so ratios use our unsynced figure."""
