//! Turns Burn's operations into steps. What is not listed here is refused by its name.

use std::collections::HashMap;
use std::fmt::Debug;
use std::rc::Rc;

use burn::backend::ir::{
    ActivationOperationIr, BaseOperationIr, BoolOperationIr, CustomOpIr, FloatOperationIr,
    IntOperationIr, InterpolateModeIr, ModuleOperationIr, NumericOperationIr, OperationIr,
    PadModeIr, ScalarIr, ScalarOpIr, TensorId, TensorIr,
};
use burn::tensor::{CapturedGraph, IndexingUpdateOp, Slice};

use super::capture::Boundary;
use super::{Constant, Op, Pool, PoolKind, Scalar, Step, Trace};
use crate::recurrent;

/// A step, but for what Burn's operation says of its tensors.
struct Meaning {
    op: Op,
    sizes: Vec<i64>,
    scalars: Vec<Scalar>,
}

impl From<Op> for Meaning {
    fn from(op: Op) -> Self {
        op.with([], [])
    }
}

impl Op {
    fn with(
        self,
        sizes: impl IntoIterator<Item = usize>,
        scalars: impl IntoIterator<Item = ScalarIr>,
    ) -> Meaning {
        let scalar = |scalar| match scalar {
            ScalarIr::Float(value) => Scalar::Float(value),
            ScalarIr::Int(value) => Scalar::Integer(value),
            ScalarIr::UInt(value) => Scalar::Integer(value as i64),
            ScalarIr::Bool(value) => Scalar::Integer(value.into()),
        };
        Meaning {
            op: self,
            sizes: sizes.into_iter().map(|size| size as i64).collect(),
            scalars: scalars.into_iter().map(scalar).collect(),
        }
    }
}

pub(super) fn translate(mut captured: CapturedGraph, boundary: Boundary, label: String) -> Trace {
    let mut steps = Vec::new();
    let mut makers: HashMap<TensorId, usize> = HashMap::new();
    let mut sources: HashMap<_, _> = (boundary.sources.into_iter())
        .map(|(tensor, op)| (tensor.id, op))
        .collect();

    for operation in &captured.graph.operations {
        // A tensor from an earlier capture has no step, and is no part of the model.
        let inputs: Option<Vec<_>> = (operands(operation).iter())
            .map(|tensor| makers.get(&tensor.id).copied())
            .collect();
        for (index, tensor) in operation.outputs().enumerate() {
            let meaning = match (sources.remove(&tensor.id), &inputs) {
                (Some(source), _) => source.into(),
                (None, Some(_)) => meaning(operation, index),
                (None, None) => stray(),
            };
            let data = (meaning.op == Op::Data).then(|| captured.values.remove(&tensor.id));
            let mut step = step(meaning, inputs.clone().unwrap_or_default(), tensor);
            step.data = data.flatten().map(|data| Constant(Rc::new(data)));
            makers.insert(tensor.id, steps.len());
            steps.push(step);
        }
    }

    let outputs = boundary.outputs.into_iter().map(|(name, tensor)| {
        let maker = makers.get(&tensor.id).copied().unwrap_or_else(|| {
            steps.push(step(stray(), Vec::new(), &tensor));
            steps.len() - 1
        });
        (name, maker)
    });
    Trace {
        label,
        outputs: outputs.collect(),
        steps,
        own_bytes: 0,
    }
}

fn step(meaning: Meaning, inputs: Vec<usize>, tensor: &TensorIr) -> Step {
    Step {
        op: meaning.op,
        inputs,
        dtype: tensor.dtype,
        shape: tensor.shape.iter().map(|&size| size as i64).collect(),
        sizes: meaning.sizes,
        scalars: meaning.scalars,
        data: None,
    }
}

fn stray() -> Meaning {
    Op::Unsupported("a tensor that is kept from an earlier call of forward".to_owned()).into()
}

/// With the tensor that is worked on first, which Burn lists second for an embedding.
fn operands(operation: &OperationIr) -> Vec<&TensorIr> {
    match operation {
        OperationIr::Module(ModuleOperationIr::Embedding(op)) => vec![&op.indices, &op.weights],
        _ => operation.inputs().collect(),
    }
}

/// Of the operation's output with this index.
fn meaning(operation: &OperationIr, output: usize) -> Meaning {
    use OperationIr::*;
    match operation {
        Init(_) => Op::Data.into(),
        BaseFloat(op) | BaseInt(op) | BaseBool(op) => base(op),
        NumericFloat(_, op) => numeric(op, output, true),
        NumericInt(_, op) => numeric(op, output, false),
        Float(_, op) => float(op),
        Int(op) => integer(op),
        Bool(op) => boolean(op),
        Activation(op) => activation(op),
        Module(op) => module(op),
        Custom(op) => custom(op, output),
        Drop(_) | Distributed(_) => unsupported(operation),
    }
}

fn unsupported(op: &dyn Debug) -> Meaning {
    let text = format!("{op:?}");
    let name = text.split('(').next().unwrap_or_default();
    Op::Unsupported(format!("Burn's operation {name}: Kiln has no op for it")).into()
}

fn random() -> Meaning {
    let what = "Burn's operation Random: a model must give one answer. Make the noise an input";
    Op::Unsupported(what.to_owned()).into()
}

fn unary(name: &'static str) -> Meaning {
    Op::Unary(name).into()
}

fn binary(name: &'static str) -> Meaning {
    Op::Binary(name).into()
}

fn with_scalar(name: &'static str, op: &ScalarOpIr) -> Meaning {
    Op::WithScalar(name).with([], [op.rhs])
}

fn reduce(name: &'static str, axis: Option<usize>) -> Meaning {
    Op::Reduce(name, axis.map(|axis| vec![axis])).into()
}

fn plain(text: String, ports: &'static [&'static str]) -> Meaning {
    let output = "";
    Op::Plain {
        text,
        ports,
        output,
    }
    .into()
}

/// Of an op that gives values and their indices.
fn ordering(text: String, indices: bool) -> Meaning {
    let (ports, output) = (&["x"], if indices { "indices" } else { "" });
    Op::Plain {
        text,
        ports,
        output,
    }
    .into()
}

/// An f32, as the manifest writes it.
fn real(scalar: ScalarIr) -> String {
    format!("{:?}", scalar.elem::<f32>())
}

fn sliced(op: fn(Vec<i64>) -> Op, tensor: &TensorIr, slices: &[Slice]) -> Meaning {
    let slice = |axis| slices.get(axis).copied().unwrap_or(Slice::full());
    let axes = || tensor.shape.iter().enumerate();
    let steps = axes().map(|(axis, _)| slice(axis).step() as i64);
    let ranges = axes().map(|(axis, &size)| slice(axis).to_range(size));
    op(steps.collect()).with(ranges.flat_map(|range| [range.start, range.end]), [])
}

fn scatter(name: &str, dim: usize, update: IndexingUpdateOp) -> Meaning {
    let update = format!("{update:?}").to_uppercase();
    plain(
        format!("{name} {{ dim: {dim} update: {update} }}"),
        &["x", "indices", "other"],
    )
}

fn base(op: &BaseOperationIr) -> Meaning {
    use BaseOperationIr::*;
    match op {
        Reshape(_) => Op::Reshape.into(),
        Expand(_) => Op::Expand.into(),
        SwapDims(op) => Op::Transpose([op.dim1.min(op.dim2), op.dim1.max(op.dim2)]).into(),
        Permute(op) => plain(format!("permute {{ axes: {:?} }}", op.axes), &["x"]),
        Flip(op) => plain(format!("flip {{ axes: {:?} }}", op.axes), &["x"]),
        Unfold(op) => {
            let (dim, size, step) = (op.dim, op.size, op.step);
            plain(
                format!("unfold {{ dim: {dim} size: {size} step: {step} }}"),
                &["x"],
            )
        }
        Slice(op) => sliced(Op::Slice, &op.tensor, &op.ranges),
        SliceAssign(op) => sliced(Op::SliceAssign, &op.tensor, &op.ranges),
        Select(op) => plain(format!("select {{ dim: {} }}", op.dim), &["x", "indices"]),
        Gather(op) => plain(format!("gather {{ dim: {} }}", op.dim), &["x", "indices"]),
        SelectAssign(op) => scatter("select_assign", op.dim, op.update),
        Scatter(op) => scatter("scatter", op.dim, op.update),
        MaskWhere(_) => plain("where {}".to_owned(), &["x", "mask", "other"]),
        MaskFill(op) => Op::MaskFill.with([], [op.value]),
        Equal(_) => binary("equal"),
        NotEqual(_) => binary("not_equal"),
        EqualElem(op) => with_scalar("equal", op),
        NotEqualElem(op) => with_scalar("not_equal", op),
        RepeatDim(op) => Op::Repeat(op.dim).with([op.times], []),
        Cat(op) => Op::Cat(op.dim).into(),
        Cast(_) => Op::Cast.into(),
        Empty(_) | Zeros(_) => Op::Fill.with([], [ScalarIr::Int(0)]),
        Ones(_) => Op::Fill.with([], [ScalarIr::Int(1)]),
        All(_) => reduce("all_dim", None),
        Any(_) => reduce("any_dim", None),
        AllDim(op) => reduce("all_dim", Some(op.axis)),
        AnyDim(op) => reduce("any_dim", Some(op.axis)),
        ScatterNd(_) | GatherNd(_) => unsupported(op),
    }
}

fn numeric(op: &NumericOperationIr, output: usize, is_float: bool) -> Meaning {
    use NumericOperationIr::*;
    let div = if is_float { "div" } else { "int_div" };
    let topk = |k, dim, indices| ordering(format!("topk {{ k: {k} dim: {dim} }}"), indices);
    let sort = |dim, descending, indices| {
        ordering(
            format!("sort {{ dim: {dim} descending: {descending} }}"),
            indices,
        )
    };
    match op {
        Add(_) => binary("add"),
        Sub(_) => binary("sub"),
        Mul(_) => binary("mul"),
        Div(_) => binary(div),
        Rem(_) => binary("remainder"),
        Greater(_) => binary("greater"),
        GreaterEqual(_) => binary("greater_equal"),
        Lower(_) => binary("lower"),
        LowerEqual(_) => binary("lower_equal"),
        AddScalar(op) => with_scalar("add", op),
        SubScalar(op) => with_scalar("sub", op),
        MulScalar(op) => with_scalar("mul", op),
        DivScalar(op) => with_scalar(div, op),
        RemScalar(op) => with_scalar("remainder", op),
        GreaterElem(op) => with_scalar("greater", op),
        GreaterEqualElem(op) => with_scalar("greater_equal", op),
        LowerElem(op) => with_scalar("lower", op),
        LowerEqualElem(op) => with_scalar("lower_equal", op),
        Powi(_) if is_float => binary("powf"),
        PowiScalar(op) if is_float => with_scalar("powf", op),
        Powi(_) | PowiScalar(_) => Op::Unsupported("a power of integers".to_owned()).into(),
        Abs(_) => unary("abs"),
        Neg(_) => unary("neg"),
        Sign(_) => unary("sign"),
        Clamp(op) => Op::Clamp(&["min", "max"]).with([], [op.min, op.max]),
        ClampMin(op) => Op::Clamp(&["min"]).with([], [op.rhs]),
        ClampMax(op) => Op::Clamp(&["max"]).with([], [op.rhs]),
        Full(op) => Op::Fill.with([], [op.value]),
        IntRandom(_) => random(),

        Mean(_) => reduce("mean_dim", None),
        Sum(_) => reduce("sum_dim", None),
        Prod(_) => reduce("prod_dim", None),
        Max(_) => reduce("max_dim", None),
        Min(_) => reduce("min_dim", None),
        MaxAbs(_) => reduce("max_abs_dim", None),
        MeanDim(op) => reduce("mean_dim", Some(op.axis)),
        SumDim(op) => reduce("sum_dim", Some(op.axis)),
        ProdDim(op) => reduce("prod_dim", Some(op.axis)),
        MaxDim(op) => reduce("max_dim", Some(op.axis)),
        MinDim(op) => reduce("min_dim", Some(op.axis)),
        MaxAbsDim(op) => reduce("max_abs_dim", Some(op.axis)),
        ArgMax(op) => reduce("argmax", Some(op.axis)),
        ArgMin(op) => reduce("argmin", Some(op.axis)),
        SumDims(op) => Op::Reduce("sum_dim", Some(op.axes.clone())).into(),
        MaxDimWithIndices(op) => reduce(["max_dim", "argmax"][output], Some(op.dim)),
        MinDimWithIndices(op) => reduce(["min_dim", "argmin"][output], Some(op.dim)),
        CumSum(op) => Op::Along("cumsum", op.axis).into(),
        CumProd(op) => Op::Along("cumprod", op.axis).into(),
        CumMin(op) => Op::Along("cummin", op.axis).into(),
        CumMax(op) => Op::Along("cummax", op.axis).into(),

        TopK(op) => topk(op.accumulator_len, op.axis, false),
        ArgTopK(op) => topk(op.accumulator_len, op.axis, true),
        TopKWithIndices(op) => topk(op.k, op.dim, output == 1),
        Sort(op) => sort(op.dim, op.descending, false),
        ArgSort(op) => sort(op.dim, op.descending, true),
        SortWithIndices(op) => sort(op.dim, op.descending, output == 1),

        Pad(op) => {
            let (mode, value) = match op.mode {
                PadModeIr::Constant(value) => ("CONSTANT", Some(value)),
                PadModeIr::Reflect => ("REFLECT", None),
                PadModeIr::Edge => ("EDGE", None),
            };
            Op::Pad(mode).with(pairs(&op.padding), value)
        }
    }
}

fn pairs(padding: &[(usize, usize)]) -> impl Iterator<Item = usize> {
    padding.iter().flat_map(|&(before, after)| [before, after])
}

fn float(op: &FloatOperationIr) -> Meaning {
    use FloatOperationIr::*;
    match op {
        Exp(_) => unary("exp"),
        Log(_) => unary("log"),
        Log1p(_) => unary("log1p"),
        Erf(_) => unary("erf"),
        Sqrt(_) => unary("sqrt"),
        Recip(_) => unary("recip"),
        Cos(_) => unary("cos"),
        Cosh(_) => unary("cosh"),
        Sin(_) => unary("sin"),
        Sinh(_) => unary("sinh"),
        Tan(_) => unary("tan"),
        Tanh(_) => unary("tanh"),
        ArcCos(_) => unary("acos"),
        ArcCosh(_) => unary("acosh"),
        ArcSin(_) => unary("asin"),
        ArcSinh(_) => unary("asinh"),
        ArcTan(_) => unary("atan"),
        ArcTanh(_) => unary("atanh"),
        Round(_) => unary("round"),
        Floor(_) => unary("floor"),
        Ceil(_) => unary("ceil"),
        Trunc(_) => unary("trunc"),
        IsNan(_) => unary("is_nan"),
        IsInf(_) => unary("is_inf"),
        ArcTan2(_) => binary("atan2"),
        Hypot(_) => binary("hypot"),
        Powf(_) => binary("powf"),
        PowfScalar(op) => with_scalar("powf", op),
        Matmul(_) => binary("matmul"),
        IntoInt(_) => Op::Cast.into(),
        Random(_) => random(),
        Cross(_) | Quantize(_) | Dequantize(_) | GridSample2d(_) => unsupported(op),
    }
}

fn integer(op: &IntOperationIr) -> Meaning {
    use IntOperationIr::*;
    match op {
        IntoFloat(_) => Op::Cast.into(),
        Matmul(_) => binary("matmul"),
        BitwiseNot(_) => unary("bitwise_not"),
        BitwiseAnd(_) => binary("bitwise_and"),
        BitwiseOr(_) => binary("bitwise_or"),
        BitwiseXor(_) => binary("bitwise_xor"),
        BitwiseLeftShift(_) => binary("bitwise_left_shift"),
        BitwiseRightShift(_) => binary("bitwise_right_shift"),
        BitwiseAndScalar(op) => with_scalar("bitwise_and", op),
        BitwiseOrScalar(op) => with_scalar("bitwise_or", op),
        BitwiseXorScalar(op) => with_scalar("bitwise_xor", op),
        BitwiseLeftShiftScalar(op) => with_scalar("bitwise_left_shift", op),
        BitwiseRightShiftScalar(op) => with_scalar("bitwise_right_shift", op),
    }
}

fn boolean(op: &BoolOperationIr) -> Meaning {
    use BoolOperationIr::*;
    match op {
        IntoFloat(_) | IntoInt(_) => Op::Cast.into(),
        Not(_) => unary("bool_not"),
        And(_) => binary("bool_and"),
        Or(_) => binary("bool_or"),
        Xor(_) => binary("bool_xor"),
    }
}

fn activation(op: &ActivationOperationIr) -> Meaning {
    use ActivationOperationIr::*;
    match op {
        Relu(_) => unary("relu"),
        Gelu(_) => unary("gelu"),
        Sigmoid(_) => unary("sigmoid"),
        LogSigmoid(_) => unary("log_sigmoid"),
        LeakyRelu(op) => plain(
            format!("leaky_relu {{ negative_slope: {} }}", real(op.rhs)),
            &["x"],
        ),
        HardSigmoid(op) => {
            let (alpha, beta) = (real(op.alpha), real(op.beta));
            plain(
                format!("hard_sigmoid {{ alpha: {alpha} beta: {beta} }}"),
                &["x"],
            )
        }
        PRelu(_) => Op::Prelu.into(),
        Softmax(op) => Op::Along("softmax", op.axis).into(),
        LogSoftmax(op) => Op::Along("log_softmax", op.axis).into(),
        Softmin(op) => Op::Along("softmin", op.axis).into(),
        ReluBackward(_) | GeluBackward(_) | SigmoidBackward(_) | LogSigmoidBackward(_) => {
            unsupported(op)
        }
    }
}

fn layer(name: &'static str, attributes: String, weights: &'static [&'static str]) -> Meaning {
    Op::Layer {
        name,
        attributes,
        weights,
    }
    .into()
}

fn conv(
    stride: &[usize],
    dilation: &[usize],
    groups: usize,
    padding: &[(usize, usize)],
) -> Meaning {
    let (stride, dilation) = (stride.to_vec(), dilation.to_vec());
    Op::Conv {
        stride,
        dilation,
        groups,
    }
    .with(pairs(padding), [])
}

/// The lists are the stride, the padding, the output's padding and the dilation.
fn conv_transpose(name: &'static str, lists: [&[usize]; 4], groups: usize) -> Meaning {
    let [stride, padding, padding_out, dilation] = lists.map(crate::manifest::list);
    let attributes = format!(
        "stride: {stride} padding: {padding} padding_out: {padding_out} dilation: {dilation} \
         groups: {groups}"
    );
    layer(name, attributes, &["weight", "bias"])
}

/// The lists are the kernel size, the stride and the padding.
fn pool(kind: PoolKind, ceil_mode: bool, lists: [&[usize]; 3]) -> Meaning {
    let sizes = (0..lists[0].len()).flat_map(|axis| lists.map(|list| list[axis]));
    Op::Pool(Pool { kind, ceil_mode }).with(sizes, [])
}

fn module(op: &ModuleOperationIr) -> Meaning {
    use ModuleOperationIr::*;
    macro_rules! transposed {
        ($name:literal, $o:expr) => {
            conv_transpose(
                $name,
                [&$o.stride, &$o.padding, &$o.padding_out, &$o.dilation],
                $o.groups,
            )
        };
    }
    let max = |dilation: &[usize]| PoolKind::Max {
        dilation: dilation.to_vec(),
    };
    let average = |count_include_pad| PoolKind::Average { count_include_pad };
    let epsilon = |value| format!("epsilon: {}", real(value));
    match op {
        Linear(_) => Op::Linear.into(),
        Embedding(_) => layer("embedding", String::new(), &["weight"]),
        LayerNorm(op) => layer("layer_norm", epsilon(op.epsilon), &["gamma", "beta"]),
        BatchNorm(op) => {
            let weights = &["gamma", "beta", "running_mean", "running_var"];
            layer("batch_norm", epsilon(op.epsilon), weights)
        }
        Conv1d(op) => {
            let o = &op.options;
            conv(&o.stride, &o.dilation, o.groups, &o.padding)
        }
        Conv2d(op) => {
            let o = &op.options;
            conv(&o.stride, &o.dilation, o.groups, &o.padding)
        }
        Conv3d(op) => {
            let o = &op.options;
            conv(
                &o.stride,
                &o.dilation,
                o.groups,
                &o.padding.map(|cells| (cells, cells)),
            )
        }
        ConvTranspose1d(op) => transposed!("conv_transpose1d", op.options),
        ConvTranspose2d(op) => transposed!("conv_transpose2d", op.options),
        ConvTranspose3d(op) => transposed!("conv_transpose3d", op.options),
        MaxPool1d(op) => pool(
            max(&[op.dilation]),
            op.ceil_mode,
            [&[op.kernel_size], &[op.stride], &[op.padding]],
        ),
        MaxPool2d(op) => pool(
            max(&op.dilation),
            op.ceil_mode,
            [&op.kernel_size, &op.stride, &op.padding],
        ),
        AvgPool1d(op) => {
            let kind = average(op.count_include_pad);
            pool(
                kind,
                op.ceil_mode,
                [&[op.kernel_size], &[op.stride], &[op.padding]],
            )
        }
        AvgPool2d(op) => {
            let kind = average(op.count_include_pad);
            pool(
                kind,
                op.ceil_mode,
                [&op.kernel_size, &op.stride, &op.padding],
            )
        }
        AdaptiveAvgPool1d(_) | AdaptiveAvgPool2d(_) => Op::AdaptiveAvgPool.into(),
        Interpolate(op) => {
            let mode = match op.options.mode {
                InterpolateModeIr::Nearest => "NEAREST",
                InterpolateModeIr::NearestExact => "NEAREST_EXACT",
                InterpolateModeIr::Bilinear => "LINEAR",
                InterpolateModeIr::Bicubic => "CUBIC",
                InterpolateModeIr::Lanczos3 => "LANCZOS",
            };
            Op::Interpolate(format!(
                "mode: {mode} align_corners: {}",
                op.options.align_corners
            ))
            .into()
        }
        Attention(op) => {
            let usual = ScalarIr::Float((op.query.shape[3] as f64).sqrt().recip());
            let attention = Op::Attention {
                masked: op.mask.is_some(),
                biased: op.attn_bias.is_some(),
                causal: op.options.is_causal,
                softcap: op.options.softcap.map(ScalarIr::elem),
            };
            attention.with([], [op.options.scale.unwrap_or(usual)])
        }
        _ => unsupported(op),
    }
}

fn custom(op: &CustomOpIr, output: usize) -> Meaning {
    let other = || Op::Unsupported(format!("the custom operation {:?}", op.id));
    recurrent::decode(op, output).unwrap_or_else(other).into()
}
