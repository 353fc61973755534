"""Works out what a recording's files say: the order, times and poses of its sweeps."""
