"""Draw the pictures in docs/images. Run it as ``python docs/make_pictures.py``."""

import io
from pathlib import Path

import statsmodels.api as sm
from matplotlib.figure import Figure
from PIL import Image

from bayesformula import blm, priors

IMAGES = Path(__file__).parent / "images"


def pictures() -> dict[str, Figure]:
    grunfeld, engel = sm.datasets.grunfeld.load_pandas().data, sm.datasets.engel.load_pandas().data
    food = blm("foodexp ~ income", engel)
    firms = blm("log(invest) ~ log(value) + center(year) + (1 + center(year) | firm)", grunfeld)
    prior = priors.Normal(sd={"Intercept": 200, "income": 0.5}, sigma=priors.HalfNormal(200))
    return {
        "readme": blm("invest ~ value + C(firm)", grunfeld).plot.residuals(),
        "groups": firms.plot.groups("firm"),
        "residuals": food.plot.residuals(),
        "ppc": food.plot.ppc(),
        "prior_ppc": blm("foodexp ~ income", engel, prior).plot.ppc(prior=True),
    }


def save(figure: Figure, path: Path) -> None:
    """With a palette of colours, which makes the file much smaller."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    Image.open(image).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for name, figure in pictures().items():
        save(figure, IMAGES / f"{name}.png")
