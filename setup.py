"""Package discovery; the metadata is in setup.cfg."""

from setuptools import find_packages, setup

# launch/ stays at the top of the checkout, where users look for scripts, and is installed inside the package.
setup(
    packages=[*find_packages(include=["timeline_analyzer*"]), "timeline_analyzer.launch"],
    package_dir={"timeline_analyzer.launch": "launch"},
)
