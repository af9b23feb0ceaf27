"""What each feature costs. The broker does not sync, unless a note says so."""
