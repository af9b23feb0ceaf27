"""Pure rules that coordinators, workers and clients must apply alike."""
