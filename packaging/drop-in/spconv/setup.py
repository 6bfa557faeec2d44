"""spconv is published under many names. `DROP_IN=spconv-cu118==2.3.6` picks another one."""

import os

from setuptools import setup

name, _, version = os.environ.get("DROP_IN", "spconv").partition("==")
setup(
    name=name,
    version=version or "2.3.8",
    description="The interfaces of spconv 1 and 2 on spvox",
    install_requires=["spvox"],
    packages=["spconv"],
    py_modules=["cumm"],
)
