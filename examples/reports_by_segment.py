"""One HTML report for each segment of a frame: voters in the 1996 American National Election Study.

The reports go to the folder output/.
"""

from pathlib import Path

from statsmodels.datasets import anes96

from bayesformula import blm

voters = anes96.load_pandas().data
output = Path("output")
output.mkdir(exist_ok=True)

for candidate, segment in voters.groupby(voters["vote"].map({0: "Clinton", 1: "Dole"})):
    path = output / f"{candidate}.html"
    blm("selfLR ~ age + educ", segment).report(path, title=f"How conservative {candidate} voters call themselves")
    print(f"Wrote {path}")
