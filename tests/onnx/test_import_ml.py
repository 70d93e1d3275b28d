"""The operators of ai.onnx.ml, one at a time, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

import webnn
from webnn_onnx import compat

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
GRID = [-1, -0.5, 0, 0.5, 2]
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
ON_GRID = np.float32(list(itertools.product([*GRID, np.nan, np.inf], repeat=3)))


def model_of(op_type, inputs, attributes, opset=3):
    feed = {f"x{index}": x for index, x in enumerate(inputs)}
    names = ["label", "scores"] if op_type.endswith("Classifier") else ["y"]
    node = helper.make_node(op_type, feed, names, domain="ai.onnx.ml", **attributes)
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None, *x.shape[1:]] if x.ndim > 1 else x.shape,
        )
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=n) for n in names])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


def agrees(op_type, *inputs, opset=3, but_for=None, **attributes):
    """On the reference backend, which takes no time to compile."""
    file, feed = model_of(op_type, inputs, attributes, opset)
    model, context = webnn.load(file), webnn.create_context(backend="reference")
    results = context.compute(context.compile(model), feed)
    for (name, y), expected in zip(
        results.items(), onnxruntime.InferenceSession(file).run(None, feed)
    ):
        assert y.shape == expected.shape
        if name == but_for:
            continue
        if expected.dtype == object:
            assert compat.InferenceSession(file).run([name], feed)[0].tolist() == expected.tolist()
        else:
            np.testing.assert_allclose(y, expected, rtol=2e-5, atol=2e-5, strict=True, err_msg=name)


def numbers(count, low=-1.0, high=1.0):
    return np.random.default_rng(count).uniform(low, high, count).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_scalers(dtype):
    x = (np.vstack([X, np.zeros(3)]) * 3).astype(dtype)
    agrees("Scaler", x, offset=numbers(3), scale=numbers(3, 1, 2))
    agrees("Scaler", x[0], offset=[1.0], scale=[2.0])
    for norm in ("MAX", "L1", "L2"):
        agrees("Normalizer", x, norm=norm)
        agrees("Normalizer", x[0], norm=norm)


def test_imputer_and_binarizer():
    agrees("Binarizer", X, threshold=0.3)
    agrees("Imputer", ON_GRID, imputed_value_floats=numbers(3), replaced_value_float=np.nan)
    agrees("Imputer", ON_GRID, imputed_value_floats=[7.0], replaced_value_float=0.5)
    agrees("Imputer", X.astype(np.int64), imputed_value_int64s=[4, 5, 6], replaced_value_int64=1)


def test_encoders():
    whole = (X * 2).astype(np.int64)
    agrees("OneHotEncoder", whole, cats_int64s=[2, 0, -1])
    agrees("OneHotEncoder", X * 2, cats_int64s=[2, 0, -1])
    agrees("OneHotEncoder", whole % 2, cats_int64s=[1, 0], zeros=0)
    agrees("LabelEncoder", whole, keys_int64s=[1, -1, 1], values_floats=[0.5, 2.0, 3.0])
    agrees("LabelEncoder", ON_GRID, opset=4, keys_floats=[0.5, np.nan], values_int64s=[3, 2**40])
    agrees("LabelEncoder", whole, keys_int64s=[0, 1], values_strings=["no", "sí"])
    keys, values = from_array(np.float64([0.1, 2])), from_array(np.float64([0.3, 4]))
    tensors = {
        "keys_tensor": keys,
        "values_tensor": values,
        "default_tensor": from_array(np.float64([9])),
    }
    agrees("LabelEncoder", np.float64([0.1, np.float32(0.1), 2]), opset=4, **tensors)
    agrees("CategoryMapper", whole, cats_int64s=[0, 1], cats_strings=["a", "b"], default_string="?")


def test_an_unknown_category_can_be_an_error():
    file, feed = model_of("OneHotEncoder", [np.int64([0, 5])], {"cats_int64s": [1, 0], "zeros": 0})
    with pytest.raises(webnn.Error, match="out of range"):
        compat.InferenceSession(file).run(None, feed)


def test_selectors():
    agrees("ArrayFeatureExtractor", X, np.int64([2, 0]))
    agrees("ArrayFeatureExtractor", X[0], np.int64([[2], [0], [2]]))
    agrees("FeatureVectorizer", X, X[:, :2].copy(), inputdimensions=[2, 4])


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize(("scores", "classes"), [(1, [3, 5]), (2, [3, 5]), (3, [7, 3, 5])])
def test_linear_models(scores, classes, transform):
    given = {
        "coefficients": numbers(3 * scores),
        "intercepts": numbers(scores),
        "post_transform": transform,
    }
    agrees("LinearClassifier", X, classlabels_ints=classes, **given)
    agrees("LinearRegressor", X, targets=scores, **given)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_kernels(kernel):
    given = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 4.0],
        "support_vectors": numbers(15),
    }
    given |= {"n_supports": 5, "coefficients": numbers(5), "rho": [0.1]}
    agrees("SVMRegressor", X, **given)
    agrees("SVMRegressor", X, one_class=1, post_transform="LOGISTIC", **given)


def test_rbf_with_vectors_far_apart():
    vectors = X[:5] * 1000
    given = {
        "kernel_type": "RBF",
        "kernel_params": [1.0, 0.0, 0.0],
        "support_vectors": vectors.ravel(),
    }
    file, feed = model_of(
        "SVMRegressor",
        [vectors + X[5:10]],
        given | {"n_supports": 5, "coefficients": [1.0] * 5, "rho": [0.0]},
    )
    ours, theirs = (each.InferenceSession(file).run(None, feed) for each in (compat, onnxruntime))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_classifiers(classes, transform):
    pairs, counts = classes * (classes - 1) // 2, [2, 1, 3, 2][:classes]
    common = {"classlabels_ints": [9, 3, 5, 4][:classes], "post_transform": transform}
    common |= {"kernel_params": [0.3, 0.0, 0.0]}
    agrees("SVMClassifier", X, coefficients=numbers(3 * classes), rho=[0.2], **common)
    common |= {"vectors_per_class": counts, "support_vectors": numbers(3 * sum(counts))}
    common |= {
        "coefficients": numbers((classes - 1) * sum(counts)),
        "rho": numbers(pairs, -0.2, 0.2),
    }
    common |= {"kernel_type": "RBF"}
    agrees("SVMClassifier", X, **common)
    agrees("SVMClassifier", X, prob_a=numbers(pairs, -9, -2), prob_b=numbers(pairs), **common)


def trees(prefix, targets_of, low=-1.0, count=4):
    """Trees of seven splits in every mode, and one that is a leaf."""
    random = np.random.default_rng(1)
    nodes = [(tree, node) for tree in range(count) for node in range(15)] + [(count, 7)]
    votes = [(*name, target) for name in nodes if name[1] >= 7 for target in targets_of(*name)]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(random.choice(MODES)) if node < 7 else "LEAF" for _, node in nodes],
        "nodes_truenodeids": [(2 * node + 1) * (node < 7) for _, node in nodes],
        "nodes_falsenodeids": [(2 * node + 2) * (node < 7) for _, node in nodes],
        "nodes_featureids": random.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": random.choice(GRID, len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(nodes)).tolist(),
        **{
            f"{prefix}_{name}": column
            for name, column in zip(("treeids", "nodeids", "ids"), zip(*votes))
        },
        f"{prefix}_weights": numbers(len(votes), low / 5, 0.2),
    }


TARGETS = {
    "all": lambda tree, leaf: [0, 1, 2],
    "by tree": lambda tree, leaf: [tree % 3],
    "by leaf": lambda tree, leaf: [(tree + leaf) % 3],
}


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", TARGETS)
def test_tree_regressors(targets, aggregate):
    given = trees("target", TARGETS[targets]) | {"aggregate_function": aggregate}
    agrees("TreeEnsembleRegressor", ON_GRID, n_targets=3, base_values=numbers(3), **given)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_post_transforms_of_trees(transform):
    for count in (1, 3):
        given = trees("target", lambda tree, leaf, count=count: [(tree + leaf) % count], low=0.05)
        agrees("TreeEnsembleRegressor", X, n_targets=count, post_transform=transform, **given)


@pytest.mark.parametrize("base", [0, 3])
@pytest.mark.parametrize("targets", TARGETS)
def test_tree_classifiers(targets, base):
    given = trees("class", TARGETS[targets], low=-5) | ({"base_values": numbers(3)} if base else {})
    agrees("TreeEnsembleClassifier", ON_GRID, classlabels_int64s=[7, 3, 5], **given)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("low", [0, -1], ids=["positive", "mixed"])
@pytest.mark.parametrize("base", [0, 1, 2])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]], ids=str)
def test_trees_of_two_classes(voted, base, low, transform):
    given = trees("class", lambda tree, leaf: voted, low) | {"post_transform": transform}
    given |= {"base_values": [0.05, -0.1][:base]} if base else {}
    but_for = "label" if len(voted) == 2 else None  # the next test has that
    agrees("TreeEnsembleClassifier", ON_GRID, but_for=but_for, classlabels_int64s=[3, 5], **given)


def on_stand_in(op_type, x, opset=3, **attributes):
    file, feed = model_of(op_type, [x], attributes, opset)
    return compat.InferenceSession(file).run(None, feed)


def test_the_label_of_two_voted_classes_is_the_top_class():
    given = trees("class", lambda tree, leaf: [0, 1], -1)
    labels, scores = on_stand_in("TreeEnsembleClassifier", X, classlabels_int64s=[3, 5], **given)
    assert labels.tolist() == np.take([3, 5], scores.argmax(1)).tolist()
    assert set(labels) == {3, 5}


def test_nan_is_a_key_before_opset_4_too():
    keys = {"keys_floats": [0.5, np.nan], "values_int64s": [3, 4]}
    (y,) = on_stand_in("LabelEncoder", np.float32([np.nan, 0.5, 1]), 2, **keys)
    assert y.tolist() == [4, 3, -1]


def test_probit_of_one_score_for_two_classes_is_refused():
    given = trees("class", lambda tree, leaf: [0], 0) | {"post_transform": "PROBIT"}
    with pytest.raises(webnn.Error, match="PROBIT leaves one"):
        on_stand_in("TreeEnsembleClassifier", X, classlabels_int64s=[3, 5], **given)


def ensemble(dtype, splits, modes, **more):
    """A chain of splits on one feature, whose leaves count them."""
    count = len(modes)
    return {
        "tree_roots": [0],
        "n_targets": 1,
        "nodes_modes": from_array(np.uint8(modes)),
        "nodes_splits": from_array(np.array(splits, dtype)),
        "nodes_featureids": [0] * count,
        "nodes_truenodeids": list(range(count)),
        "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": list(range(1, count + 1)),
        "nodes_falseleafs": [0] * (count - 1) + [1],
        "leaf_targetids": [0] * (count + 1),
        "leaf_weights": from_array(np.arange(count + 1, dtype=dtype) / 8),
    } | more


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sets_and_neighbours_of_thresholds(dtype):
    edges = np.array([0, 0.1, 0.3, 3, 4, 5, 7, np.nan], dtype)
    x = np.concatenate([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)])[:, None]
    members = from_array(np.array([7, 3, 5, np.nan, 4, np.nan], dtype))
    given = ensemble(dtype, [0, 0.1, 0.3, 0, 0], [1, 0, 4, 6, 6], membership_values=members)
    agrees("TreeEnsemble", x, opset=5, **given)


@pytest.mark.parametrize(("standard", "theirs"), [*enumerate([0, 2, 1, 3, 4])])
def test_numbered_post_transforms(standard, theirs):
    """ONNX Runtime swaps the standard's numbers for SOFTMAX and LOGISTIC."""
    given = ensemble("float32", GRID, [0] * 5, n_targets=2, leaf_targetids=[0, 1] * 3)
    results = []
    for runtime, number in (compat, standard), (onnxruntime, theirs):
        file, feed = model_of(
            "TreeEnsemble", [X[X[:, 0] > -1]], given | {"post_transform": number}, 5
        )
        results.append(runtime.InferenceSession(file).run(None, feed))
    np.testing.assert_allclose(*results, rtol=2e-5)


@pytest.mark.parametrize("mode", range(6))
def test_a_double_threshold_between_two_floats(mode):
    for threshold in (0.1, 0.7):  # one rounds up, and one down
        x = np.float32([[threshold]])
        file, feed = model_of("TreeEnsemble", [x], ensemble("float64", [threshold], [mode]), 5)
        compare = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal][
            mode
        ]
        model, context = webnn.load(file), webnn.create_context(backend="reference")
        y = context.compute(context.compile(model), feed)["y"]
        assert (y == 0) == compare(np.float64(x), threshold)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"nodes_falsenodeids": [1, 0], "nodes_falseleafs": [0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [0, 2]}, "cycle"),
        ({"nodes_falsenodeids": [2, 2]}, "node 2 is out of range"),
        ({"nodes_truenodeids": [-1, 0]}, "leaf -1 is out of range"),
        ({"nodes_featureids": [0, 3]}, "feature 3 is out of range"),
        ({"tree_roots": [2]}, "root 2 is out of range"),
        ({"leaf_targetids": [0, 1, 0]}, "target 1 is out of range"),
        ({"nodes_featureids": [0]}, "nodes_featureids has 1 elements"),
        ({"nodes_modes": from_array(np.uint8([0, 6]))}, "has 0 sets"),
    ],
)
def test_a_damaged_tree_is_refused(change, complaint):
    file, _ = model_of("TreeEnsemble", [X], ensemble("float32", [0, 1], [0, 0]) | change, 5)
    with pytest.raises(webnn.ValidationError, match=complaint):
        webnn.load(file)
