"""Fitted models, as their converters write them by default, against their own `predict`."""

import numpy as np
import pytest

pytest.importorskip("onnx", "1.23")
pytest.importorskip("skl2onnx")
pytest.importorskip("onnxmltools")
pytest.importorskip("lightgbm")
pytest.importorskip("xgboost")

import lightgbm
import onnxmltools
import skl2onnx
import xgboost
from onnx_models import in_onnx_runtime
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import ringkernel as rk

pytestmark = pytest.mark.filterwarnings("ignore")

_chance = np.random.default_rng(0)
# Trees are fitted on quarters and asked about eighths, so that many inputs are on thresholds.
X, NEW = (_chance.integers(-2 * n, 2 * n, (300, 6)).astype("f4") / n for n in (4, 8))
Y = X[:, 0] * X[:, 1] + X[:, 2] + _chance.normal(0, 0.5, len(X))
TASKS = {
    "regression": Y,
    "binary": 1 * (Y > 0),
    "numbers": np.array([3, 10, 40, 41])[np.digitize(Y, [-1, 0, 1])],
    "strings": np.array(["low", "middle", "high"])[np.digitize(Y, [-1, 1])],
    "two strings": np.array(["no", "yes"])[1 * (Y > 0)],
}


def with_gaps(x):
    return np.where(np.random.default_rng(len(x)).random(x.shape) < 0.15, np.nan, x)


def converted(model, x):
    types = [("x", FloatTensorType([None, x.shape[1]]))]
    if isinstance(model, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(model, initial_types=types)
    if isinstance(model, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(model, initial_types=types)
    if type(model).__name__.startswith("Hist"):
        pytest.importorskip("onnx", "1.24")  # Before it, protobuf 7 refuses skl2onnx's booleans.
    return skl2onnx.to_onnx(model, x[:1])


def assert_predicts(model, x, result):
    if not is_classifier(model):
        wanted = model.predict(x)
        np.testing.assert_allclose(result.reshape(wanted.shape), wanted, 1e-4, 2e-5)
        return
    labels, scores = result
    wanted = model.predict(x)
    np.testing.assert_array_equal(
        model.classes_[labels] if wanted.dtype.kind == "U" else labels, wanted
    )
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(scores, model.predict_proba(x), 1e-4, 2e-5)


def check(model, y, x=X, new=NEW):
    model = clone(model).fit(x, y)
    assert_predicts(model, new, rk.compile(converted(model, x), new)(new))


FEW = {"n_estimators": 10, "random_state": 0}
LIGHT = {**FEW, "verbose": -1, "n_jobs": 1, "min_child_samples": 2}
# The regressor, the classifier, their options, and whether their files handle missing values.
FAMILIES = {
    "tree": (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier, {"random_state": 0}, False),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, FEW, False),
    "extra": (ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier, FEW, False),
    "boosting": (
        ensemble.GradientBoostingRegressor,
        ensemble.GradientBoostingClassifier,
        FEW,
        False,
    ),
    "histograms": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_iter": 10},
        True,
    ),
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier, {**FEW, "n_jobs": 1}, True),
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, LIGHT, True),
    "linear": (linear_model.LinearRegression, linear_model.LogisticRegression, {}, False),
    "svm": (svm.SVR, svm.SVC, {}, False),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_predicts_as_its_own_library_does(family, task):
    regressor, classifier, options, takes_gaps = FAMILIES[family]
    model, y = (regressor if task == "regression" else classifier)(**options), TASKS[task]
    if family == "xgboost" and task != "regression":
        y = np.unique(y, return_inverse=True)[1]
    check(model, y, *map(with_gaps if takes_gaps else np.asarray, (X, NEW)))


OTHERS = [
    (ensemble.RandomForestRegressor(**FEW), np.c_[Y, -Y, X[:, 0]]),
    (ensemble.RandomForestClassifier(**FEW), np.zeros(len(X), int)),
    (ensemble.AdaBoostRegressor(**FEW), Y),
    (ensemble.BaggingClassifier(n_estimators=1, random_state=0), TASKS["strings"]),
    (xgboost.XGBRegressor(objective="count:poisson", **FEW), TASKS["numbers"]),
    (xgboost.XGBRFClassifier(**FEW), TASKS["binary"]),
    (lightgbm.LGBMRegressor(objective="poisson", **LIGHT), TASKS["numbers"]),
    (lightgbm.LGBMRegressor(num_leaves=200, **LIGHT), Y),
    (linear_model.Ridge(), np.c_[Y, -Y]),
    (linear_model.RidgeClassifier(), TASKS["two strings"]),
    (linear_model.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0), TASKS["strings"]),
    (svm.LinearSVC(), TASKS["numbers"]),
    (svm.SVC(probability=True, random_state=0), TASKS["numbers"]),
    (svm.SVC(probability=True, kernel="poly", random_state=0), TASKS["binary"]),
    (GaussianNB(), TASKS["strings"]),
]


@pytest.mark.parametrize(("model", "y"), OTHERS, ids=[type(each).__name__ for each, _ in OTHERS])
def test_another_kind_of_model_does_too(model, y):
    check(model, y)


@pytest.mark.parametrize("family", ["forest", "boosting", "linear"])
@pytest.mark.parametrize("task", ["regression", "strings"])
def test_inputs_may_be_doubles(family, task):
    regressor, classifier, options, _ = FAMILIES[family]
    model = (regressor if task == "regression" else classifier)(**options)
    check(model, TASKS[task], X.astype("f8"), NEW.astype("f8"))


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_a_pipeline_imputes_scales_and_selects(norm):
    steps = SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer(norm)
    model = make_pipeline(*steps, SelectKBest(k=4), linear_model.LogisticRegression())
    check(model, TASKS["strings"], with_gaps(X), with_gaps(NEW))


def test_a_pipeline_encodes_columns():
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0, 1]),
        (preprocessing.OrdinalEncoder(), [2]),
        (preprocessing.RobustScaler(), [3, 4]),
        sparse_threshold=0,
    )
    x, new = (np.floor(each).astype("i8") for each in (X, NEW))
    check(make_pipeline(columns, linear_model.Ridge()), Y, x, new)


def test_lightgbm_splits_on_categories():
    x, new = (np.c_[np.floor(4 * each[:, :2]) + 8, each[:, 2:]] for each in (X, NEW))
    model = lightgbm.LGBMRegressor(min_data_per_group=2, cat_smooth=1, **LIGHT)
    model.fit(x, Y, categorical_feature=[0, 1])
    file = converted(model, x)
    assert b"BRANCH_EQ" in file.SerializeToString()
    assert_predicts(model, new, rk.compile(file, new)(new))


def test_a_forest_classifies_for_several_outputs():
    y = np.c_[TASKS["binary"], 1 * (X[:, 0] > Y)]
    model = ensemble.RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, y)
    assert_predicts(model, NEW, rk.compile(converted(model, X), NEW)(NEW))


def test_an_isolation_forest_scores_as_its_own():
    model = ensemble.IsolationForest(**FEW).fit(X)
    file = skl2onnx.to_onnx(model, X[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    labels, scores = rk.compile(file, NEW)(NEW)
    np.testing.assert_allclose(scores.ravel(), model.decision_function(NEW), atol=1e-5)
    np.testing.assert_array_equal(labels.ravel(), model.predict(NEW))


@pytest.mark.parametrize("classes", [2, 3])
def test_of_classes_with_equal_votes_the_first_wins(classes):
    y = np.random.default_rng(0).integers(classes, size=len(X))
    model = ensemble.RandomForestClassifier(70, random_state=0).fit(X, y)
    assert (np.diff(np.sort(model.predict_proba(NEW))[:, -2:]) == 0).sum() > 3
    assert_predicts(model, NEW, rk.compile(converted(model, X), NEW)(NEW))


@pytest.mark.parametrize("family", ["forest", "histograms", "xgboost", "lightgbm"])
def test_inputs_on_and_beside_any_threshold_go_where_the_file_says(family):
    regressor, _, options, _ = FAMILIES[family]
    chance = np.random.default_rng(0)
    model = regressor(**options).fit(X + chance.normal(size=X.shape).astype("f4"), Y)
    file = converted(model, X)
    lists = {each.name: each for each in file.graph.node[0].attribute}
    values, features = np.float32(lists["nodes_values"].floats), lists["nodes_featureids"].ints
    on = np.column_stack([chance.choice(values[np.equal(features, n)], 200) for n in range(6)])
    x = np.concatenate([on, *(np.nextafter(on, np.float32(side)) for side in (-99, 99))])
    result = rk.compile(file, x)(x)
    np.testing.assert_allclose(result, *in_onnx_runtime(file, x), 1e-4, 2e-5)
    if family != "lightgbm":  # Its converter rounds thresholds to the nearest float32.
        assert_predicts(model, x, result)


@pytest.mark.parametrize(
    ("family", "task"), [("forest", "strings"), ("xgboost", "binary"), ("lightgbm", "numbers")]
)
def test_a_kernel_predicts_a_row_at_a_time(runtime, family, task):
    _, classifier, options, takes_gaps = FAMILIES[family]
    x, new = map(with_gaps if takes_gaps else np.asarray, (X, NEW[:60]))
    model = classifier(**options).fit(x, TASKS[task])
    kernel = runtime.launch(rk.compile(converted(model, X), new[:1]))
    results = [kernel.methods.forward(row[None]) for row in new]
    assert_predicts(model, new, list(map(np.concatenate, zip(*results, strict=True))))
