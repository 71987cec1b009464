//! Numbers and tensors that `forward` computes from sizes. A trace would freeze each of them.

use burn::nn::PaddingConfig1d;
use burn::nn::conv::Conv1dConfig;
use burn::nn::pool::{AvgPool1dConfig, MaxPool1dConfig};
use burn::prelude::*;
use burn::tensor::module::{avg_pool1d, max_pool1d};
use burn::tensor::ops::{AvgPoolOptions, MaxPoolOptions};
use kiln_burn::output;

use crate::suite::{Case, Draw, Suite};

/// Takes x [batch, length], and those two sizes.
type Forward = fn(Tensor<2>, usize, usize) -> Tensor<2>;

fn case<'a>(suite: &'a mut Suite, name: &str, forward: Forward) -> &'a mut Case {
    suite.function(
        &format!("sizes_{name}"),
        &[("x", Draw::Normal, "batch length")],
        move |inputs| {
            let x: Tensor<2> = inputs.get("x");
            let [batch, length] = x.dims();
            output("y", forward(x, batch, length))
        },
    )
}

/// The tensor of x's shape whose elements are `at(row, column)`, built on the host.
fn like(x: &Tensor<2>, at: impl Fn(usize, usize) -> f32) -> Tensor<2> {
    let [rows, columns] = x.dims();
    let values = (0..rows * columns).map(|index| at(index / columns, index % columns));
    Tensor::from_data(
        TensorData::new(values.collect(), [rows, columns]),
        &x.device(),
    )
}

fn scalars(suite: &mut Suite) {
    case(suite, "mean_by_hand", |x, _, length| {
        x.sum_dim(1) / length as f32
    });
    case(suite, "product", |x, batch, length| {
        x * (1.0 / (batch * length) as f64)
    });
    case(suite, "root", |x, _, length| x / (length as f32).sqrt());
    case(suite, "power", |x, _, length| {
        x * (3.0 * (length as f64).powf(-0.5))
    });
    case(suite, "logarithm", |x, _, length| x + (length as f32).ln());
    case(suite, "square", |x, _, length| x + (length * length) as f32);
    case(suite, "variance", |x, _, _| x.var(1)).bounds("length", 2, 1000);
    // Each of the next three is the same at every size near the samples'.
    case(suite, "capped", |x, _, length| x * length.max(150) as f32);
    case(suite, "rounded", |x, _, length| x + (length / 160) as f32);
    case(suite, "one_size", |x, _, length| {
        x * if length == 173 { 2.0 } else { 1.0 }
    })
    .bounds("length", 1, 400);
    case(suite, "looked_up", |x, _, length| x * (length as f32).cos()).bounds("length", 3, 200);
    case(suite, "filled", |x, _, length| {
        x.clone().mask_fill(x.lower_elem(0), length as f32)
    });
    case(suite, "clamped", |x, _, length| {
        x.clamp(-1.0 / length as f32, 0.5)
    });
    case(suite, "compared", |x, batch, length| {
        x * batch.min(length) as f32
    });
    case(suite, "integer", |x, _, length| {
        (x * 50).int().remainder_scalar(length as i64).float()
    });
}

fn tensors(suite: &mut Suite) {
    case(suite, "full", |x, batch, length| {
        Tensor::full([batch, length], 1.0 / length as f32, &x.device()) + x
    });
    case(suite, "one_number", |x, _, length| {
        Tensor::from_floats([[length as f32]], &x.device()) + x
    });
    case(suite, "grid", |x, _, _| {
        like(&x, |_, column| column as f32) * x
    });
    case(suite, "rows", |x, _, _| {
        like(&x, |row, _| 2.0 * row as f32 + 1.0) * x
    });
    case(suite, "countdown", |x, _, length| {
        like(&x, |_, column| (length - column) as f32) * x
    });
    case(suite, "table", |x, _, _| {
        like(&x, |_, column| (column as f32).sin()) + x
    });
    case(suite, "flat_positions", |x, batch, length| {
        Tensor::<1, Int>::arange(0..(batch * length) as i64, &x.device())
            .float()
            .reshape([batch, length])
            + x
    });
    case(suite, "every_third", |x, _, length| {
        let indices = Tensor::arange_step(0..length as i64, 3, &x.device());
        x.select(1, indices)
    });
    case(suite, "mask_table", |x, _, _| {
        let hidden = like(&x, |row, column| f32::from(u8::from(column > 2 * row)));
        x.mask_fill(hidden.greater_elem(0), -1.0)
    })
    .bounds("batch", 1, 6)
    .bounds("length", 1, 200);
    case(suite, "overflow", |x, _, length| {
        let positions = Tensor::<1, Int>::arange(0..length as i64, &x.device());
        (positions * 1_103_515_245 + 2_000_000_001)
            .remainder_scalar(7)
            .float()
            .unsqueeze()
            + x
    });
    case(suite, "triangle", |x, _, length| {
        let ones = Tensor::<2>::ones([length, length], &x.device());
        x.matmul(ones.tril(0))
    });
}

fn shapes(suite: &mut Suite) {
    case(suite, "truncated", |x, _, length| {
        if length > 20 { x.narrow(1, 0, 20) } else { x }
    });
    case(suite, "last_ten", |x, _, length| {
        x.slice_dim(1, length.saturating_sub(10)..)
    });
    case(suite, "second_half", |x, _, length| {
        x.slice_dim(1, length / 2..)
    });
    case(suite, "differences", |x, _, length| {
        x.clone().narrow(1, 1, length - 1) - x.narrow(1, 0, length - 1)
    });
    case(suite, "frames", |x, batch, length| {
        let frames = x.pad([(0, length.next_multiple_of(160) - length)], 0.0);
        frames
            .reshape([batch, length.div_ceil(160), 160])
            .sum_dim(2)
            .squeeze_dim(2)
    });
    case(suite, "padded_to", |x, _, length| {
        x.pad([(0, 30usize.saturating_sub(length))], -1.0)
    });
    case(suite, "pairs", |x, batch, length| {
        x.reshape([batch, length / 2, 2])
            .flip([2])
            .reshape([batch, length])
    });
    case(suite, "repeated", |x, _, length| {
        x.clone().mean_dim(1).repeat(&[1, length]) - x
    });
    // Burn takes another way to a product in which a size is 1.
    case(suite, "matmul_of_one", |x, _, _| {
        let weights = Tensor::<3>::from_floats([[[1.0, -2.0]]], &x.device());
        x.unsqueeze_dim::<3>(2).matmul(weights).flatten(1, 2)
    });

    case(suite, "whole_window", |x, _, length| {
        let x = x.unsqueeze_dim::<3>(1);
        (max_pool1d(x.clone(), MaxPoolOptions::new([length]))
            - avg_pool1d(x, AvgPoolOptions::new([length])))
        .squeeze_dim(1)
    });
    let same = || PaddingConfig1d::Same;
    let conv = move |device: &Device| {
        Conv1dConfig::new(2, 3, 4)
            .with_stride(3)
            .with_padding(same())
            .init(device)
    };
    suite.layer("sizes_same_conv", "batch 2 length", conv, |conv, x| {
        conv.forward(x)
    });
    let max = move |_: &Device| {
        MaxPool1dConfig::new(3)
            .with_stride(2)
            .with_padding(same())
            .init()
    };
    suite.layer("sizes_same_max_pool", "batch 2 length", max, |pool, x| {
        pool.forward(x)
    });
    let average = move |_: &Device| {
        AvgPool1dConfig::new(3)
            .with_stride(2)
            .with_padding(same())
            .init()
    };
    suite.layer(
        "sizes_same_avg_pool",
        "batch 2 length",
        average,
        |pool, x| pool.forward(x),
    );
}

pub fn add(suite: &mut Suite) {
    scalars(suite);
    tensors(suite);
    shapes(suite);
}
