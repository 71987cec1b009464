//! Each of Burn's layers and activations, alone.

use burn::module::{Lora, ModuleMapper, Param, ParamId};
use burn::nn::activation::ActivationConfig;
use burn::nn::conv::*;
use burn::nn::interpolate::{Interpolate1dConfig, Interpolate2dConfig, InterpolateMode};
use burn::nn::pool::*;
use burn::nn::*;
use burn::prelude::*;
use burn::tensor::activation as f;
use burn::tensor::module::conv1d;
use burn::tensor::ops::ConvOptions;
use kiln_burn::{output, recurrent};

use crate::suite::{Draw, Spec, Suite, stirred};

const LINE: &str = "batch 4 length";
const IMAGE: &str = "batch 4 height width";
const VOLUME: &str = "batch 4 depth 5 width";
const TOKENS: &str = "batch length 6";

/// A case of the module that `$config` makes.
macro_rules! layer {
    ($suite:ident, $name:expr, $axes:expr, $rank:literal, $config:expr) => {
        let config = $config;
        $suite.layer(
            &format!("layer_{}", $name),
            $axes,
            move |device| stirred(config.init(device)),
            |m, x: Tensor<$rank>| m.forward(x),
        );
    };
}

/// The same, for a module without weights.
macro_rules! plain {
    ($suite:ident, $name:expr, $axes:expr, $rank:literal, $config:expr) => {
        let module = $config.init();
        $suite.function(
            &format!("layer_{}", $name),
            &[("x", Draw::Normal, $axes)],
            move |inputs| output("y", module.forward(inputs.get::<$rank, Float>("x"))),
        );
    };
}

fn convolutions(suite: &mut Suite) {
    layer!(
        suite,
        "conv1d",
        LINE,
        3,
        Conv1dConfig::new(4, 6, 3)
            .with_dilation(2)
            .with_groups(2)
            .with_padding(PaddingConfig1d::Explicit(4, 0))
    );
    layer!(
        suite,
        "conv2d",
        IMAGE,
        4,
        Conv2dConfig::new([4, 3], [3, 2])
            .with_stride([2, 1])
            .with_bias(false)
            .with_padding(PaddingConfig2d::Explicit(0, 1, 2, 3))
    );
    layer!(
        suite,
        "conv3d",
        VOLUME,
        5,
        Conv3dConfig::new([4, 2], [3, 2, 3])
            .with_stride([2, 1, 1])
            .with_dilation([1, 2, 1])
            .with_groups(2)
            .with_padding(PaddingConfig3d::Explicit(1, 0, 2))
    );
    layer!(
        suite,
        "conv_transpose1d",
        LINE,
        3,
        ConvTranspose1dConfig::new([4, 6], 3)
            .with_stride(3)
            .with_padding(1)
            .with_padding_out(2)
            .with_groups(2)
    );
    layer!(
        suite,
        "conv_transpose2d",
        IMAGE,
        4,
        ConvTranspose2dConfig::new([4, 6], [3, 2])
            .with_stride([2, 3])
            .with_padding([1, 0])
            .with_padding_out([1, 2])
            .with_dilation([1, 2])
            .with_groups(2)
    );
    layer!(
        suite,
        "conv_transpose3d",
        VOLUME,
        5,
        ConvTranspose3dConfig::new([4, 2], [2, 3, 2])
            .with_stride([2, 1, 2])
            .with_padding([0, 1, 0])
            .with_padding_out([1, 0, 0])
    );
}

fn pools(suite: &mut Suite) {
    plain!(
        suite,
        "max_pool1d",
        LINE,
        3,
        MaxPool1dConfig::new(3)
            .with_stride(2)
            .with_dilation(2)
            .with_padding(PaddingConfig1d::Explicit(1, 1))
    );
    plain!(
        suite,
        "max_pool2d",
        IMAGE,
        4,
        MaxPool2dConfig::new([2, 3])
            .with_ceil_mode(true)
            .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
    );
    plain!(
        suite,
        "avg_pool1d",
        LINE,
        3,
        AvgPool1dConfig::new(3)
            .with_count_include_pad(false)
            .with_padding(PaddingConfig1d::Explicit(2, 1))
    );
    plain!(
        suite,
        "avg_pool2d",
        IMAGE,
        4,
        AvgPool2dConfig::new([3, 2])
            .with_strides([2, 2])
            .with_ceil_mode(true)
            .with_padding(PaddingConfig2d::Explicit(1, 0, 1, 0))
    );
    plain!(
        suite,
        "adaptive_avg_pool1d",
        LINE,
        3,
        AdaptiveAvgPool1dConfig::new(3)
    );

    // Flex, the back end here, lacks NearestExact.
    use InterpolateMode::*;
    for (name, mode) in [
        ("nearest", Nearest),
        ("linear", Linear),
        ("cubic", Cubic),
        ("lanczos", Lanczos),
    ] {
        for (suffix, corners) in [("", false), ("_aligned", true)] {
            let line = Interpolate1dConfig::new()
                .with_mode(mode.clone())
                .with_align_corners(corners);
            plain!(
                suite,
                format!("interpolate1d_{name}{suffix}"),
                LINE,
                3,
                line.with_scale_factor(Some(1.5))
            );
            let image = Interpolate2dConfig::new()
                .with_mode(mode.clone())
                .with_align_corners(corners);
            plain!(
                suite,
                format!("interpolate2d_{name}{suffix}"),
                IMAGE,
                4,
                image.with_output_size(Some([7, 10]))
            );
        }
    }
    plain!(suite, "pixel_shuffle", IMAGE, 4, PixelShuffleConfig::new(2));
}

fn norms(suite: &mut Suite) {
    layer!(
        suite,
        "layer_norm",
        TOKENS,
        3,
        LayerNormConfig::new(6).with_epsilon(0.1).with_bias(false)
    );
    layer!(
        suite,
        "rms_norm",
        TOKENS,
        3,
        RmsNormConfig::new(6).with_epsilon(0.1)
    );
    layer!(
        suite,
        "group_norm",
        IMAGE,
        4,
        GroupNormConfig::new(2, 4).with_epsilon(0.1)
    );
    layer!(
        suite,
        "group_norm_plain",
        LINE,
        3,
        GroupNormConfig::new(2, 4).with_affine(false)
    );
    layer!(suite, "instance_norm", LINE, 3, InstanceNormConfig::new(4));
    layer!(
        suite,
        "batch_norm",
        "batch 4",
        2,
        BatchNormConfig::new(4).with_epsilon(0.1)
    );
    plain!(
        suite,
        "local_response_norm",
        LINE,
        3,
        LocalResponseNormConfig::new(2).with_alpha(0.5)
    );
}

fn dense(suite: &mut Suite) {
    layer!(
        suite,
        "linear_by_columns",
        TOKENS,
        3,
        LinearConfig::new(6, 6).with_layout(LinearLayout::Col)
    );
    layer!(suite, "linear_of_a_vector", "6", 1, LinearConfig::new(6, 2));
    layer!(
        suite,
        "prelu",
        LINE,
        3,
        PReluConfig::new().with_num_parameters(4)
    );
    layer!(suite, "prelu_shared", TOKENS, 3, PReluConfig::new());
    layer!(
        suite,
        "swiglu",
        TOKENS,
        3,
        SwiGluConfig::new(6, 5).with_bias(true)
    );
    layer!(
        suite,
        "rotary_encoding",
        "batch 2 length 6",
        4,
        RotaryEncodingConfig::new(300, 6).with_theta(100.0)
    );
    layer!(
        suite,
        "positional_encoding",
        TOKENS,
        3,
        PositionalEncodingConfig::new(6).with_max_sequence_size(700)
    );
    let adapted = |device: &Device| {
        struct Ones;
        impl ModuleMapper for Ones {
            fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
                param.map(|tensor| tensor + 0.1)
            }
        }
        // An adapter starts at zero, where it would not show.
        LinearConfig::new(6, 5)
            .init(device)
            .apply_lora(Lora::new(2, 4.0))
            .map(&mut Ones)
    };
    suite.layer("layer_lora", TOKENS, adapted, |linear, x: Tensor<3>| {
        linear.forward(x)
    });
}

/// Tensors that are no layer's weights, and a weight that two fields share.
#[derive(Module, Debug)]
struct Buffers {
    order: Param<Tensor<1, Int>>,
    hidden: Param<Tensor<2, Bool>>,
    window: Tensor<3>,
    constants: [Linear; 2],
}

fn buffers(suite: &mut Suite) {
    let init = |device: &Device| {
        let tied = LinearConfig::new(3, 3).init(device);
        Buffers {
            order: Param::initialized(ParamId::new(), Tensor::from_ints([2, 0, 1], device)),
            hidden: Param::initialized(
                ParamId::new(),
                Tensor::from_data([[true, false, false]], device),
            ),
            window: Tensor::from_floats([[[0.25, 0.5]]], device),
            constants: [tied.clone(), tied],
        }
    };
    suite.model(
        "layer_buffers",
        &[("x", Draw::Normal, "batch 3")],
        init,
        |m, inputs| {
            let x = inputs
                .get::<2, Float>("x")
                .select(1, m.order.val())
                .mask_fill(m.hidden.val(), 2.0);
            let x = m.constants.iter().fold(x, |x, linear| linear.forward(x));
            let y = conv1d(
                x.unsqueeze_dim(1),
                m.window.clone(),
                None,
                ConvOptions::new([1], [0], [1], 1),
            );
            [
                output("y", y.clone()),
                output("again", y),
                output("order", m.order.val()),
            ]
        },
    );
}

fn recurrent_layers(suite: &mut Suite) {
    const X: Spec = ("x", Draw::Normal, TOKENS);
    const TIME_FIRST: Spec = ("x", Draw::Normal, "length batch 6");
    const STATE: Spec = ("state", Draw::Normal, "batch 3");
    const STATES: Spec = ("state", Draw::Normal, "2 batch 3");
    let results = |y: Tensor<3>, hidden| [output("y", y), hidden];

    let lstm = LstmConfig::new(6, 3, false)
        .with_reverse(true)
        .with_batch_first(false);
    suite.model(
        "layer_lstm",
        &[TIME_FIRST],
        move |device| lstm.init(device),
        move |m, inputs| {
            let (y, state) = recurrent(m, inputs.get("x"), None);
            results(y, output("cell", state.cell))
        },
    );
    suite.model(
        "layer_bi_lstm",
        &[X, STATES],
        |device| BiLstmConfig::new(6, 3, true).init(device),
        move |m, inputs| {
            let state: Tensor<3> = inputs.get("state");
            let (y, state) = recurrent(
                m,
                inputs.get("x"),
                Some(LstmState::new(state.clone(), state.tanh())),
            );
            results(y, output("hidden", state.hidden))
        },
    );
    let usual = GruConfig::new(6, 3, true);
    let unusual = usual
        .clone()
        .with_reset_after(false)
        .with_clip(Some(0.4))
        .with_hidden_activation(ActivationConfig::Relu);
    for (name, gru) in [("layer_gru", usual), ("layer_gru_reset_before", unusual)] {
        suite.model(
            name,
            &[X, STATE],
            move |device| gru.init(device),
            |m, inputs| {
                [output(
                    "y",
                    recurrent(m, inputs.get("x"), Some(inputs.get("state"))),
                )]
            },
        );
    }
    let bi_gru = BiGruConfig::new(6, 3, true).with_batch_first(false);
    suite.model(
        "layer_bi_gru",
        &[TIME_FIRST, STATES],
        move |device| bi_gru.init(device),
        move |m, inputs| {
            let (y, hidden) = recurrent(m, inputs.get("x"), Some(inputs.get("state")));
            results(y, output("hidden", hidden))
        },
    );
    let rnn = RnnConfig::new(6, 3, true)
        .with_reverse(true)
        .with_clip(Some(0.8));
    suite.model(
        "layer_rnn",
        &[X, STATE],
        move |device| rnn.init(device),
        move |m, inputs| {
            let (y, state) =
                recurrent(m, inputs.get("x"), Some(RnnState::new(inputs.get("state"))));
            results(y, output("hidden", state.hidden))
        },
    );
    suite.model(
        "layer_bi_rnn",
        &[X],
        |device| BiRnnConfig::new(6, 3, false).init(device),
        move |m, inputs| {
            let (y, state) = recurrent(m, inputs.get("x"), None);
            results(y, output("hidden", state.hidden))
        },
    );
    // At a fixed length it needs no helper, and may have any settings.
    let coupled = LstmConfig::new(6, 3, true)
        .with_input_forget(true)
        .with_clip(Some(0.5));
    suite.layer(
        "layer_lstm_unrolled",
        "batch 3 6",
        move |device| coupled.init(device),
        |m, x| m.forward(x, None).0,
    );
}

type Activation = (&'static str, fn(Tensor<3>) -> Tensor<3>);

const ACTIVATIONS: &[Activation] = &[
    ("relu", f::relu),
    ("relu6", f::relu6),
    ("leaky_relu", |x| f::leaky_relu(x, 0.3)),
    ("gelu", f::gelu),
    ("gelu_approximate", f::gelu_approximate),
    ("silu", f::silu),
    ("sigmoid", f::sigmoid),
    ("log_sigmoid", f::log_sigmoid),
    ("hard_sigmoid", |x| f::hard_sigmoid(x, 0.25, 0.4)),
    ("hard_swish", f::hard_swish),
    ("hardtanh", |x| f::hardtanh(x, -2.0, 1.5)),
    ("tanh", f::tanh),
    ("tanhshrink", f::tanhshrink),
    ("elu", |x| f::elu(x, 0.7)),
    ("celu", |x| f::celu(x, 0.7)),
    ("selu", f::selu),
    ("mish", f::mish),
    ("softplus", |x| f::softplus(x, 3.0)),
    ("softsign", f::softsign),
    ("hard_shrink", |x| f::hard_shrink(x, 1.0)),
    ("soft_shrink", |x| f::soft_shrink(x, 1.0)),
    ("shrink", |x| f::shrink(x, 1.0, 0.25)),
    ("threshold", |x| f::threshold(x, 0.5, -3.0)),
    ("thresholded_relu", |x| f::thresholded_relu(x, 0.5)),
    ("glu", |x| f::glu(x, 2)),
    ("softmax", |x| f::softmax(x, 1)),
    ("softmin", |x| f::softmin(x, 2)),
    ("log_softmax", |x| f::log_softmax(x, 1)),
    ("quiet_softmax", |x| f::quiet_softmax(x, 2)),
];

pub fn add(suite: &mut Suite) {
    for add in [convolutions, pools, norms, dense, buffers, recurrent_layers] {
        add(suite);
    }
    for &(name, activation) in ACTIVATIONS {
        let forward = move |inputs: &kiln_burn::Inputs| {
            output("y", activation(inputs.get::<3, Float>("x") * 4))
        };
        suite.function(
            &format!("activation_{name}"),
            &[("x", Draw::Normal, "batch 5 6")],
            forward,
        );
    }
}
