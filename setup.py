"""Lists the packages. pyproject.toml cannot both find them and move `problems/` into `riemopt`."""

from setuptools import find_packages, setup

own = find_packages(include=["riemopt", "riemopt.*"])
problems = find_packages(include=["problems", "problems.*"])
setup(
    packages=[*own, *(f"riemopt.{name}" for name in problems)],
    package_dir={"riemopt": "riemopt", "riemopt.problems": "problems"},
)
