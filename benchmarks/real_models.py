"""Well-known models of the data sets in R's packages, each as R's tool fits it and as we do.

The data stay in those packages: R writes them to a temporary folder when the benchmark runs.
"""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayesformula import blm, families, impute, noise, priors


class RealModel(NamedTuple):
    source: str  # the data set, as package::name
    formula: str
    packages: str  # those that the call needs, joined by commas
    call: str  # R code, in which {} stands for the formula
    options: dict[str, Any] = {}  # noqa: RUF012
    prepare: str = "{}"  # R code, in which {} stands for the data set

    @property
    def data(self) -> str:
        """The R code that gives the data. Some packages hand theirs out only through `data()`."""
        package, name = self.source.split("::")
        return self.prepare.format(f"get(utils::data({name}, package = '{package}'))")

    def fit(self, data: pd.DataFrame, seed: int) -> Any:
        rows = impute(data, seed=seed, progress=False) if self.packages == "mice" else data
        return blm(self.formula, rows, seed=seed, progress=False, **self.options)


def zero_inflated(zero: str) -> dict[str, Any]:
    return {"family": families.ZeroInflated(families.NegativeBinomial(), zero=zero)}


BINOMIAL, POISSON, ORDINAL = {"family": "binomial"}, {"family": "poisson"}, {"family": "ordinal"}
OVERDISPERSED, ROBUST = {"family": "negativebinomial"}, {"noise": noise.StudentT()}
META_ANALYSIS = {"prior": priors.Reference(sigma=1), "weights": "precision"}
MICE = "pool(with(mice(data, m = 20, printFlag = FALSE, seed = seed), lm({})))"

# fmt: off
MODELS = {
    "mtcars": RealModel("datasets::mtcars", "mpg ~ wt + hp + factor(cyl)", "stats", "lm({}, data)"),
    "Boston": RealModel("MASS::Boston", "log(medv) ~ .", "stats", "lm({}, data)"),
    "CPS1988": RealModel(
        "AER::CPS1988", "log(wage) ~ experience + I(experience^2) + education + ethnicity + region", "stats",
        "lm({}, data)"),
    "birthwt": RealModel(
        "MASS::birthwt", "low ~ age + lwt + factor(race) + smoke + ptl + ht + ui", "stats", "glm({}, binomial, data)",
        BINOMIAL),
    "SwissLabor": RealModel(
        "AER::SwissLabor", "participation ~ . + I(age^2)", "stats", "glm({}, binomial('probit'), data)",
        {"family": families.Binomial(link="probit")}),
    "esoph": RealModel(
        "datasets::esoph", "cbind(ncases, ncontrols) ~ agegp + tobgp + alcgp", "stats", "glm({}, binomial, data)",
        BINOMIAL),
    "Insurance": RealModel(
        "MASS::Insurance", "Claims ~ District + Group + Age + offset(log(Holders))", "stats", "glm({}, poisson, data)",
        POISSON),
    "trees": RealModel(
        "datasets::trees", "Volume ~ log(Girth) + log(Height)", "stats", "glm({}, Gamma('log'), data)",
        {"family": "gamma"}),
    "swiss": RealModel(
        "datasets::swiss", "I(Fertility / 100) ~ Agriculture + Education + Catholic", "glmmTMB",
        "glmmTMB({}, data, beta_family())", {"family": "beta"}),
    "quine": RealModel("MASS::quine", "Days ~ Eth + Sex + Age + Lrn", "MASS", "glm.nb({}, data)", OVERDISPERSED),
    "NMES1988": RealModel(
        "AER::NMES1988", "visits ~ hospital + health + chronic + gender + school + insurance", "MASS",
        "glm.nb({}, data)", OVERDISPERSED),
    "housing": RealModel(
        "MASS::housing", "Sat ~ Infl + Type + Cont", "MASS", "polr({}, data, Freq, Hess = TRUE)",
        {**ORDINAL, "weights": "Freq"}),
    "WVS": RealModel(
        "carData::WVS", "poverty ~ religion + degree + country + age + gender", "MASS", "polr({}, data, Hess = TRUE)",
        ORDINAL),
    "bioChemists": RealModel(
        "pscl::bioChemists", "art ~ fem + mar + kid5 + phd + ment", "pscl", "zeroinfl({}, data, dist = 'negbin')",
        zero_inflated("~ fem + mar + kid5 + phd + ment")),
    "lung": RealModel(
        "survival::lung", "Surv(time, died) ~ age + sex + ph.ecog", "survival", "survreg({}, data)",
        {"family": "weibull"}, "transform(survival::lung, died = status - 1)"),
    "veteran": RealModel(
        "survival::veteran", "Surv(time, status) ~ trt + celltype + karno + age", "survival",
        "survreg({}, data, dist = 'lognormal')", {"family": "lognormal"}, "survival::veteran"),
    "Affairs": RealModel(
        "AER::Affairs", "censored(affairs, lower=0) ~ age + yearsmarried + religiousness + occupation + rating", "AER",
        "tobit(affairs ~ age + yearsmarried + religiousness + occupation + rating, data = data)"),
    "sleepstudy": RealModel("lme4::sleepstudy", "Reaction ~ Days + (Days | Subject)", "lme4", "lmer({}, data)"),
    "Penicillin": RealModel("lme4::Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", "lme4", "lmer({}, data)"),
    "Oats": RealModel("nlme::Oats", "yield ~ nitro + Variety + (1 | Block/Variety)", "lme4", "lmer({}, data)"),
    "Exam": RealModel(
        "mlmRev::Exam", "normexam ~ standLRT + sex + schgend + (standLRT | school)", "lme4", "lmer({}, data)"),
    "Chem97": RealModel("mlmRev::Chem97", "score ~ gcsecnt + gender + (1 | lea/school)", "lme4", "lmer({}, data)"),
    "cbpp": RealModel(
        "lme4::cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "lme4", "glmer({}, data, binomial)",
        BINOMIAL),
    "Contraception": RealModel(
        "mlmRev::Contraception", "use ~ age + I(age^2) + urban + livch + (urban | district)", "lme4",
        "glmer({}, data, binomial)", BINOMIAL),
    "toenail": RealModel(
        "HSAUR3::toenail", "outcome ~ treatment * time + (1 | patientID)", "lme4", "glmer({}, data, binomial)",
        BINOMIAL),
    "grouseticks": RealModel(
        "lme4::grouseticks", "TICKS ~ YEAR + scale(HEIGHT) + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)", "lme4",
        "glmer({}, data, poisson)", POISSON),
    "Owls": RealModel(
        "glmmTMB::Owls", "SiblingNegotiation ~ FoodTreatment * SexParent + offset(logBroodSize) + (1 | Nest)",
        "glmmTMB", "glmmTMB({}, data, nbinom2)", OVERDISPERSED),
    "Salamanders": RealModel(
        "glmmTMB::Salamanders", "count ~ spp + mined + (1 | site)", "glmmTMB",
        "glmmTMB({}, data, nbinom2, ziformula = ~ spp + mined)", zero_inflated("~ spp + mined")),
    "wine": RealModel(
        "ordinal::wine", "rating ~ temp + contact + (1 | judge)", "ordinal", "clmm({}, data = data)", ORDINAL),
    "Orthodont": RealModel(
        "nlme::Orthodont", "distance ~ age * Sex + (age | Subject)", "nlme",
        "lme(distance ~ age * Sex, data, ~ age | Subject, weights = varIdent(form = ~ 1 | Sex))",
        {"noise": noise.Heteroscedastic("~ Sex")}),
    "Ovary": RealModel(
        "nlme::Ovary", "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time) + (1 | Mare)", "nlme",
        "lme(follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time), data, ~ 1 | Mare, corAR1())",
        {"noise": noise.AR(by="Mare")}),
    "LakeHuron": RealModel(
        "datasets::LakeHuron", "level ~ year", "nlme", "gls({}, data, corARMA(p = 2))", {"noise": noise.AR(2)},
        "data.frame(level = c({}), year = 1875:1972)"),
    "BtheB": RealModel(
        "HSAUR3::BtheB", "bdi ~ bdi.pre + treatment * factor(time) + drug", "nlme",
        "gls({}, data, corSymm(form = ~ time | id), varIdent(form = ~ 1 | time))",
        {"noise": noise.Unstructured("time", "id")},
        "na.omit(reshape({}, 5:8, v.names = 'bdi', direction = 'long'))"),
    "mcycle": RealModel("MASS::mcycle", "accel ~ s(times)", "mgcv", "gam({}, data = data, method = 'REML')"),
    "ozone": RealModel(
        "datasets::airquality", "log(Ozone) ~ s(Solar.R) + s(Wind) + s(Temp)", "mgcv",
        "gam({}, data = data, method = 'REML')"),
    "Pima": RealModel(
        "MASS::Pima.te", "type ~ s(glu) + s(bmi) + s(age) + ped", "mgcv", "gam({}, binomial, data, method = 'REML')",
        BINOMIAL),
    "stackloss": RealModel("datasets::stackloss", "stack.loss ~ .", "MASS", "rlm({}, data)", ROBUST),
    "Prestige": RealModel(
        "carData::Prestige", "prestige ~ education + log(income) + type", "MASS", "rlm({}, data)", ROBUST),
    "Produc": RealModel(
        "plm::Produc", "log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp | state + year", "plm",
        "plm(log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp, data, effect = 'twoways') |> "
        "(function(fit) replace(fit, 'vcov', list(vcovHC(fit))))()", {"noise": noise.Clustered("state")}),
    "nhanes_survey": RealModel(
        "survey::nhanes", "HI_CHOL ~ factor(race) + agecat + RIAGENDR", "survey",
        "svyglm({}, svydesign(~psu, strata = ~SDMVSTRA, weights = ~WTMEC2YR, data = data), family = quasibinomial)",
        {**BINOMIAL, "noise": noise.Survey("WTMEC2YR", "psu", "SDMVSTRA")},
        "transform({}, psu = 10 * SDMVSTRA + SDMVPSU)"),
    "bcg": RealModel(
        "metadat::dat.bcg", "yi ~ ablat + (1 | trial)", "metafor", "rma(yi ~ ablat, vi, data = data)", META_ANALYSIS,
        "transform(metafor::escalc('RR', tpos, tneg, cpos, cneg, data = {}), precision = 1 / vi)"),
    "nhanes_gaps": RealModel("mice::nhanes2", "chl ~ age + bmi", "mice", MICE),
}
# fmt: on


def export(names: Iterable[str], folder: Path) -> None:
    """Have R write the data of these models, as far as their packages are installed."""
    script = Path(__file__).parent / "peers" / "export.R"
    jobs = [f"{name}={MODELS[name].data}" for name in names]
    subprocess.run(["Rscript", str(script), str(folder), *jobs], check=True, capture_output=True)


def read(name: str, folder: Path) -> pd.DataFrame:
    """Read what `export` wrote, with each factor's levels in R's order."""
    levels = pd.read_csv(folder / f"{name}.levels.csv", dtype=str).groupby("column")["level"]
    factors = {column: pd.CategoricalDtype(list(values), ordered=True) for column, values in levels}
    return pd.read_csv(folder / f"{name}.csv", dtype=factors)
