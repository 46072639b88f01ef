"""Runs the real scheduler in virtual time."""

from treadle.sim.player import run_scenario_file

__all__ = ["run_scenario_file"]
