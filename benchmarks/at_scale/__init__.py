"""Long runs, a full store, many streams, and no work at all. Judged unsynced."""
