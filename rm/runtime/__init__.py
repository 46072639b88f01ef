"""What the lifecycle needs of the outside world, under Twisted: clocks, threads, forks, scripts and held calls."""
