"""Each case is a module whose `measure(cluster, options)` prints its tables."""
