"""Openly published, de-identified data sets. The package holds no copy of any.

Each is downloaded once from a pinned address and cached, or read from the folder named in the
environment variable ``BAYESHIV_DATA``. Either way its SHA-256 is checked before it is opened.
"""

import hashlib
import os
from pathlib import Path

import pandas as pd

from bayeshiv.cohort.reading import read_table
from bayeshiv.errors import DataError

_HOST = "https://raw.githubusercontent.com"
_SIV = "lanl/multiple-reactivation-model/88a1aacc532a3ed1e88fd94c6740b1267b34e5f6"

# The name of the local file: its address on the host, and its SHA-256.
_FILES = {
    "actg315.RData": (
        "cran/ushr/348d3a3163105871cc35fdf2162035b30f1b93d6/data/actg315raw.RData",
        "c203b72bfefeb4ff56978729e4adbc77e5a1a8f68c4e4d06a74c49250fa53c09",
    ),
    "uti.rda": (
        "cran/skewlmm/3255369450fd1c2d10d66633c91c228351d3fe6a/data/UTIdata.rda",
        "c2e62a4ff7ac575444de2622c66d4914e844de92920b785e270dc7afd41183aa",
    ),
    "siv_acute.csv": (
        f"{_SIV}/data/acute-data-long.csv",
        "c3fdcc7cec605811bc12059f54e3d2bb86fb4cf3b62138c314ab88332deab4ee",
    ),
    "siv_rebound.csv": (
        f"{_SIV}/data/rebound-data-long.csv",
        "2232e51cf1b4c7288e32bcb46a9a00b0edcfd1caa5f5b195bd9379af74e31498",
    ),
    "ddi_ddc.rda": (
        "cran/JM/f00e607e886bc7a3fdd95cf95277c6ae6807349e/data/aids.rda",
        "6175d3d0ecc45676f60d8ddfc09ccc0d5d05822a1aae6bf85176879a9719a2af",
    ),
    "macs_cd4.rda": (
        "cran/catdata/a49574995cb09d6e2604aa487233dbe70ab45a6b/data/aids.rda",
        "eca31196eae415bd0512ee3ac0f4f3e91853496d7fe9ab96d97213cdc2960ce5",
    ),
    "actg175.txt": (
        "cran/speff2trial/9fa954e262daa0dd8d078d8a843537467f7603df/data/ACTG175.txt",
        "7b52e6b3701a1f24090ef0388f1c148d5286450f97276d9c8fbe611ce0c76779",
    ),
}


def actg315() -> pd.DataFrame:
    """Viral load and CD4 after the start of ART in ACTG 315: 361 visits of 46 patients.

    Returns
    -------
    DataFrame
        `Patid`, `Day` since the start, `log10.RNA.` and `CD4` in cells/µL. The limit is 100
        copies/mL and has no flag: the 40 rows below it hold log10(50). Some patients rebound on
        treatment after day 91.

    Notes
    -----
    Lederman et al. 1998, J Infect Dis 178:70; Wu and Ding 1999, Biometrics 55:410. From the R
    package ushr, under the MIT licence.
    """
    return _read_r("actg315.RData")


def uti() -> pd.DataFrame:
    """Viral load around an unstructured treatment interruption: 373 visits of 72 children.

    Returns
    -------
    DataFrame
        `Patid`, `Days.after.TI` (46 are negative), the follow-up month `Fup`, and `RNA` in
        copies/mL (11 missing, some repeated under two months). `RNAcens` is 0 if measured, 1
        below the limit held in `RNA` (50 or 400), and 2 at the upper limit of 750,000.

    Notes
    -----
    Saitoh et al. 2008, Pediatrics 121:e513. From the R package skewlmm, under the MIT licence,
    which has it from lmec, under GPL-2.
    """
    return _read_r("uti.rda")


def siv_acute() -> pd.DataFrame:
    """SIV in macaques before and on ART: 116 visits of 13 animals, all also in `siv_rebound`.

    Returns
    -------
    DataFrame
        The study `SID`, the animal `ID`, `T` and `StartART` in days since infection, and `VL` in
        copies/mL. `CC` is 1 below the limit of 50.

    Notes
    -----
    Van Dorp et al. 2020, PLoS Comput Biol 16:e1008241, with the data of Whitney et al. 2014 and
    2018. From the repository lanl/multiple-reactivation-model, under GPL-3.
    """
    return pd.read_csv(_locate("siv_acute.csv"))


def siv_rebound() -> pd.DataFrame:
    """SIV in macaques after ART is interrupted: 291 visits of 25 animals.

    Returns
    -------
    DataFrame
        The columns of `siv_acute`, and `MaxTime`. Here `T` is days since the interruption.

    Notes
    -----
    Van Dorp et al. 2020, PLoS Comput Biol 16:e1008241, with the data of Whitney et al. 2014 and
    2018. From the repository lanl/multiple-reactivation-model, under GPL-3.
    """
    return pd.read_csv(_locate("siv_rebound.csv"))


def ddi_ddc() -> pd.DataFrame:
    """CD4 and survival in a trial of ddI against ddC: 1,405 visits of 467 patients.

    Returns
    -------
    DataFrame
        `patient`, the visit's `obstime` and the end of follow-up `Time` in months, `death` (188
        patients), `drug` and baseline factors. `CD4` is already the square root of the count.

    Notes
    -----
    Goldman et al. 1996, JAIDS 11:161. From the R package JM, under GPL (>= 2).
    """
    return _read_r("ddi_ddc.rda")


def macs_cd4() -> pd.DataFrame:
    """CD4 around seroconversion in the Multicenter AIDS Cohort Study: 2,376 visits of 369 men.

    Returns
    -------
    DataFrame
        `person`, `time` in years from seroconversion (negative before it), `cd4` in cells/µL,
        `drugs` and `packs`, and `age`, `partners` and `cesd`, which are shifted.

    Notes
    -----
    Zeger and Diggle 1994, Biometrics 50:689. From the R package catdata, under GPL-2.
    """
    return _read_r("macs_cd4.rda")


def actg175() -> pd.DataFrame:
    """Baseline values and outcomes in ACTG 175: a row for each of 2,139 patients.

    Returns
    -------
    DataFrame
        `pidnum`, the arm `arms`, and CD4 at weeks 0, 20 and 96 (`cd40`, `cd420`, `cd496`), among
        others. `cens` is 1 for an event (a fall in CD4, AIDS or death) at `days`. `zprior` is
        constant, and `offtrt` is measured after baseline.

    Notes
    -----
    Hammer et al. 1996, NEJM 335:1081. From the R package speff2trial, under GPL-2.
    """
    return pd.read_csv(_locate("actg175.txt"), sep=" ")


def _read_r(name: str) -> pd.DataFrame:
    """The one table in an R file, with the types that pandas would give it from a CSV file."""
    table = read_table(_locate(name), name, "subject", None).frame
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def _locate(name: str) -> Path:
    """The path of a file whose contents are the published ones."""
    address, sha256 = _FILES[name]
    url = f"{_HOST}/{address}"
    folder = os.environ.get("BAYESHIV_DATA")
    if not folder:
        return _download(name, url, sha256)
    path = Path(folder).expanduser() / name
    remedy = f"Save {url} under that name, or unset BAYESHIV_DATA to download it."
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    if hashlib.sha256(contents).hexdigest() != sha256:
        raise DataError(f"{path} is not the published file: its SHA-256 differs. {remedy}")
    return path


def _download(name: str, url: str, sha256: str) -> Path:
    import pooch

    cache = _cache()
    remedy = f"To work offline, save it as {name} in a folder and name that in BAYESHIV_DATA."
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=name, path=cache))
    except OSError as error:  # every error of the HTTP client is one too
        raise DataError(
            f"Could not download {url} to {cache} ({type(error).__name__}). Check the "
            f"connection and try again. {remedy}"
        ) from error
    except ValueError as error:
        raise DataError(
            f"The file at {url} is not the published one: its SHA-256 differs, so it was not "
            f"kept. A proxy may have answered in its place. {remedy}"
        ) from error


def _cache() -> Path:
    import pooch

    return Path(pooch.os_cache("bayeshiv")) / "data"
