//! Each of Burn's tensor operations, alone.

use burn::prelude::*;
use burn::tensor::ops::{AttentionModuleOptions, PadMode};
use burn::tensor::{DType, IndexingUpdateOp, module};
use kiln_burn::{Output, output};

use crate::suite::{Draw, Spec, Suite};

/// Each is [batch, length, 4], but `y` and `j`, which broadcast along the length.
struct Operands {
    x: Tensor<3>,
    y: Tensor<3>,
    /// From -10 to 9.
    i: Tensor<3, Int>,
    /// From 0 to 3.
    j: Tensor<3, Int>,
    m: Tensor<3, Bool>,
}

const INPUTS: [Spec; 5] = [
    ("x", Draw::Normal, "batch length 4"),
    ("y", Draw::Normal, "batch 1 4"),
    ("i", Draw::Below(20), "batch length 4"),
    ("j", Draw::Below(4), "batch 1 4"),
    ("m", Draw::Mask, "batch length 4"),
];

impl Operands {
    /// From 0 to 3.
    fn indices(&self) -> Tensor<3, Int> {
        self.i.clone().remainder_scalar(4)
    }

    fn columns(&self) -> Tensor<1, Int> {
        Tensor::from_ints([3, 0, 3], &self.x.device())
    }
}

/// Rows of `name => expression`, in which `$o` is the operands.
macro_rules! primitives {
    ($o:ident; $($name:ident => $result:expr,)*) => {
        &[$((stringify!($name), |$o: Operands| output("result", $result)),)*]
    };
}

type Primitive = (&'static str, fn(Operands) -> Output);

const PRIMITIVES: &[Primitive] = primitives! { o;
    identity => o.x,
    neg => -o.x,
    abs => o.x.abs(),
    sign => o.x.round().sign(),
    recip => (o.x.abs() + 0.1).recip(),
    sqrt => o.x.abs().sqrt(),
    exp => o.x.exp(),
    log => o.x.abs().log(),
    log1p => o.x.abs().log1p(),
    erf => o.x.erf(),
    sin => o.x.sin(),
    cos => o.x.cos(),
    tan => o.x.tanh().tan(),
    sinh => o.x.sinh(),
    cosh => o.x.cosh(),
    asin => (o.x / 6).asin(),
    acos => (o.x / 6).acos(),
    atan => o.x.atan(),
    asinh => o.x.asinh(),
    acosh => (o.x.abs() + 1.1).acosh(),
    atanh => (o.x / 6).atanh(),
    round => (o.i.float() / 2).round(),
    floor => o.x.floor(),
    ceil => o.x.ceil(),
    trunc => o.x.trunc(),
    is_nan => o.x.sqrt().is_nan(),
    is_inf => o.i.float().recip().is_inf(),
    clamp => o.x.clone().clamp(-0.5, 0.25) + o.x.clone().clamp_min(0.1) * o.x.clamp_max(0.3),

    arithmetic => (o.x.clone() + o.y.clone()) * (o.y.clone() - o.x) / (o.y.abs() + 1),
    scalars => 1.5 - (o.x * 3 - 0.25) / 7,
    remainder => o.i.float().remainder(o.j.float() - 1.5),
    remainder_scalar => o.i.float().remainder_scalar(-2.5),
    powf => o.x.abs().powf(o.y.abs()),
    powf_scalar => o.x.clone().abs().powf_scalar(1.5) + o.x.powi_scalar(3),
    atan2 => o.x.atan2(o.y),
    hypot => o.x.hypot(o.y),
    max_pair => o.x.clone().max_pair(o.x.clone().sin()) - o.x.clone().min_pair(o.x.cos()),
    matmul => o.x.clone().matmul(o.x.transpose()),
    matmul_broadcast =>
        o.x.unsqueeze_dim::<4>(1).matmul(o.y.transpose().unsqueeze_dim::<4>(1).repeat_dim(1, 3)),

    int_arithmetic => (o.i.clone() + o.j.clone()) * (o.j - o.i) * 3 - 7,
    int_div => o.i.clone() / (o.j + 1) + o.i / -3,
    int_remainder => o.i.clone().remainder(o.j + 1) + o.i.remainder_scalar(-3),
    int_unary => (-o.i.clone()).sign() * o.i.clone().abs() + o.i.clamp(-2, 3),
    int_overflow => (o.i * 1_103_515_245 + 2_000_000_001).remainder_scalar(1000),
    int_large => o.i.cast(DType::I64) * 123_456_789_012_345i64 + 16_777_217,
    int_matmul => o.i.matmul(o.j.transpose()),
    int_mean => o.i.mean_dim(1),
    int_reductions =>
        o.i.clone().sum_dim(1) + o.i.clone().max_dim(1) * o.i.clone().min_dim(1) + o.i.prod_dim(2),
    bitwise =>
        o.i.clone().bitwise_and(o.j.clone()).bitwise_or_scalar(8).bitwise_xor(o.i.bitwise_not()),
    shifts => o.i.clone().bitwise_left_shift(o.j) + o.i.bitwise_right_shift_scalar(1),

    equal => o.i.clone().equal(o.j).bool_or(o.i.float().equal_elem(-3.0)),
    not_equal => o.i.clone().not_equal(o.j).bool_and(o.i.not_equal_elem(5)),
    greater => o.x.greater(o.y).bool_xor(o.i.greater_elem(2)),
    greater_equal => o.i.clone().greater_equal(o.j).bool_xor(o.i.float().greater_equal_elem(-2)),
    lower => o.x.lower(o.y).bool_xor(o.i.lower_elem(2)),
    lower_equal => o.i.clone().lower_equal(o.j).bool_xor(o.i.float().lower_equal_elem(-2)),
    bool_equal => o.m.bool_not().equal(o.x.greater_elem(0)),
    mask_where => o.x.clone().mask_where(o.m, o.x.exp()),
    mask_fill => o.x.mask_fill(o.m, f32::NEG_INFINITY).exp(),
    int_mask_fill => o.i.mask_fill(o.m, i32::MAX),
    bool_scalars => o.m.clone().mask_fill(o.x.greater_elem(1), true).equal_elem(false)
        .bool_xor(Tensor::<3, Bool>::full(o.m.shape(), true, &o.m.device())),
    casts => (o.x * 3).int() + o.m.clone().int() + (o.m.float() + o.i.bool().float()).int(),

    sum => o.x.sum(),
    mean => o.x.abs().mean(),
    extremes => o.x.clone().max() - o.x.clone().min() * o.x.max_abs(),
    prod => (o.y.tanh() + 1.5).prod(),
    sum_dim => o.x.sum_dim(1),
    sum_dims => o.x.sum_dims(&[1, 2]),
    mean_dim => o.x.mean_dim(1),
    prod_dim => o.x.prod_dim(2),
    extremes_dim => o.x.clone().max_dim(1) - o.x.clone().min_dim(1) * o.x.max_abs_dim(1),
    any => o.m.clone().any_dim(2).bool_xor(o.i.all_dim(2)).bool_and(o.m.any().unsqueeze()),
    argmax => o.x.clone().argmax(1) * 1000 + o.x.argmin(1),
    argmax_of_ties => o.j.argmax(2),
    max_with_indices => { let (y, at) = o.x.max_dim_with_indices(1); y + at.float() },
    min_with_indices => { let (y, at) = o.x.min_dim_with_indices(2); y + at.float() },
    cumsum => o.x.cumsum(1) + o.i.cumsum(1).float(),
    cumprod => o.x.cumprod(2),
    cumulative_extremes => o.x.clone().cummax(1) * o.x.cummin(1),
    topk => o.x.topk(2, 2),
    topk_with_indices => o.x.topk_with_indices(3, 2).1,
    argtopk => o.x.argtopk(2, 2),
    sort => o.x.sort_descending(1),
    argsort => o.x.argsort(2),

    permute => o.x.permute([2, 0, 1]),
    flip => o.i.flip([1, 2]),
    reshape => o.m.reshape([-1, 2]),
    expand => o.y.expand(o.x.dims()),
    repeat => o.x.repeat(&[1, 2, 3]),
    cat => Tensor::cat(vec![o.x.clone(), o.y, o.x], 1),
    cat_of_many => Tensor::cat((0..35).map(|n| o.i.clone() + n).collect(), 2),
    stack => Tensor::stack::<4>(vec![o.m.clone(), o.m.bool_not()], 2),
    slice => o.x.slice(s![.., -1, 1..3]),
    slice_steps => o.x.slice(s![.., ..;2, 1..;2]),
    slice_backwards => o.x.slice(s![.., ..;-2, 0..3;-1]),
    slice_assign => o.x.slice_assign(s![.., -1, ..], o.y),
    slice_assign_steps => o.x.clone().slice_assign(s![.., .., ..;-2], o.x.exp().narrow(2, 0, 2)),
    slice_fill => o.i.slice_fill(s![.., .., 1..3], 7),
    roll => o.x.roll_dim(1, 2),
    unfold => o.x.unfold::<4, _>(2, 2, 1),
    pad => o.x.pad([(2, 0), (1, 3)], 0.5),
    pad_reflect => o.x.pad([(2, 3)], PadMode::Reflect),
    pad_edge => o.x.pad([(3, 1), (0, 2)], PadMode::Edge),
    triu => o.x.triu(1),
    fills => o.x.zeros_like() + o.x.ones_like() * o.i.full_like(3).float(),

    gather => o.x.clone().gather(2, o.indices()),
    select => o.x.clone().select(2, o.columns()),
    scatter => o.x.clone().scatter(2, o.indices(), o.x.clone().cos(), IndexingUpdateOp::Add),
    select_assign => o.x.clone()
        .select_assign(2, o.columns(), o.x.clone().narrow(2, 0, 3), IndexingUpdateOp::Add),
    bool_scatter =>
        o.m.clone().scatter(2, o.indices(), o.x.clone().greater_elem(0), IndexingUpdateOp::Add),
};

fn attention(suite: &mut Suite) {
    let inputs = [
        ("query", Draw::Normal, "batch 2 queries 4"),
        ("key", Draw::Normal, "batch 2 keys 4"),
        ("mask", Draw::Mask, "batch 2 queries keys"),
        ("bias", Draw::Normal, "batch 2 queries keys"),
    ];
    let usual = AttentionModuleOptions::default();
    let cases = [
        ("attention", usual, false),
        (
            "attention_causal",
            AttentionModuleOptions {
                is_causal: true,
                ..usual
            },
            false,
        ),
        (
            "attention_masked",
            AttentionModuleOptions {
                scale: Some(0.9),
                softcap: Some(2.0),
                ..usual
            },
            true,
        ),
    ];
    for (name, options, masked) in cases {
        suite.function(
            &format!("primitive_{name}"),
            &inputs[..if masked { 4 } else { 2 }],
            move |inputs| {
                let (mask, bias) = (
                    masked.then(|| inputs.get("mask")),
                    masked.then(|| inputs.get("bias")),
                );
                let key: Tensor<4> = inputs.get("key");
                output(
                    "y",
                    module::attention(
                        inputs.get("query"),
                        key.clone(),
                        key.sin(),
                        mask,
                        bias,
                        options,
                    ),
                )
            },
        );
    }
}

pub fn add(suite: &mut Suite) {
    for &(name, primitive) in PRIMITIVES {
        let case = suite.function(&format!("primitive_{name}"), &INPUTS, move |inputs| {
            let i = inputs.get::<3, Int>("i") - 10;
            primitive(Operands {
                x: inputs.get("x"),
                y: inputs.get("y"),
                i,
                j: inputs.get("j"),
                m: inputs.get("m"),
            })
        });
        case.bounds("batch", 1, 8).bounds("length", 1, 24);
    }
    attention(suite);
}
