"""Many runs from one command: the points of sweeps, and several jobs. None of this needs Prefect."""
