"""Many runs: grids of settings, in local processes or on a cluster."""
