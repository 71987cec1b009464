//! Shapes of `forward` that are common in the projects that Burn's users publish.

use burn::module::Param;
use burn::nn::attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig};
use burn::nn::conv::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig};
use burn::nn::{
    Embedding, EmbeddingConfig, GroupNorm, GroupNormConfig, LayerNorm, LayerNormConfig, Linear,
    LinearConfig, PaddingConfig1d, PaddingConfig2d, RmsNorm, RmsNormConfig, RotaryEncoding,
    RotaryEncodingConfig, SwiGlu, SwiGluConfig,
};
use burn::prelude::*;
use burn::tensor::activation::{gelu, gelu_approximate, silu, softmax};
use burn::tensor::module::{conv_transpose1d, conv1d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use kiln_burn::output;

use crate::suite::{Draw, Suite, random_param, stirred};

const WIDTH: usize = 16;

/// [batch, length, heads * size] as [batch, heads, length, size].
fn heads(x: Tensor<3>, count: usize) -> Tensor<4> {
    x.reshape([0, 0, count as i32, -1]).swap_dims(1, 2)
}

/// A vision transformer: patches, a learned class token, and one projection for all of attention.
#[derive(Module, Debug)]
struct Vit {
    patches: Conv2d,
    class_token: Param<Tensor<3>>,
    positions: Param<Tensor<3>>,
    norm: LayerNorm,
    qkv: Linear,
    head: Linear,
}

impl Vit {
    fn new(device: &Device) -> Self {
        stirred(Self {
            patches: Conv2dConfig::new([3, WIDTH], [4, 4])
                .with_stride([4, 4])
                .init(device),
            class_token: random_param([1, 1, WIDTH], device),
            positions: random_param([1, 7, WIDTH], device),
            norm: LayerNormConfig::new(WIDTH).with_epsilon(1e-6).init(device),
            qkv: LinearConfig::new(WIDTH, 3 * WIDTH).init(device),
            head: LinearConfig::new(WIDTH, 4).init(device),
        })
    }

    fn forward(&self, image: Tensor<4>) -> Tensor<2> {
        let patches = self.patches.forward(image).flatten::<3>(2, 3).transpose();
        let token = self
            .class_token
            .val()
            .expand([patches.dims()[0] as i32, -1, -1]);
        let x = Tensor::cat(vec![token, patches], 1) + self.positions.val();
        let parts = self.qkv.forward(self.norm.forward(x.clone())).chunk(3, 2);
        let [query, key, value] = [0, 1, 2].map(|part| heads(parts[part].clone(), 2));
        let mixed = softmax((query * 8f32.powf(-0.5)).matmul(key.transpose()), 3).matmul(value);
        let x = x + gelu_approximate(mixed.swap_dims(1, 2).flatten(2, 3));
        self.head.forward(x.narrow(1, 0, 1).squeeze_dim(1))
    }
}

/// A decoder with rotary positions, shared key heads, and a causal mask that is built on the host.
#[derive(Module, Debug)]
struct Decoder {
    words: Embedding,
    norms: [RmsNorm; 2],
    rotary: RotaryEncoding,
    query: Linear,
    key_value: Linear,
    gate: SwiGlu,
    head: Linear,
}

impl Decoder {
    fn new(device: &Device) -> Self {
        let linear = |to| LinearConfig::new(WIDTH, to).with_bias(false).init(device);
        stirred(Self {
            words: EmbeddingConfig::new(30, WIDTH).init(device),
            norms: [1e-5, 1e-6]
                .map(|epsilon| RmsNormConfig::new(WIDTH).with_epsilon(epsilon).init(device)),
            rotary: RotaryEncodingConfig::new(200, 4).init(device),
            query: linear(WIDTH),
            key_value: linear(WIDTH),
            gate: SwiGluConfig::new(WIDTH, WIDTH).init(device),
            head: linear(30),
        })
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [batch, length] = tokens.dims();
        let hidden = (0..length * length).map(|at| {
            if at % length > at / length {
                f32::NEG_INFINITY
            } else {
                0.0
            }
        });
        let mask = Tensor::<4>::from_data(
            TensorData::new(hidden.collect(), [1, 1, length, length]),
            &tokens.device(),
        );
        let share = |x: Tensor<4>| {
            x.unsqueeze_dim::<5>(2)
                .expand([batch, 2, 2, length, 4])
                .reshape([batch, 4, length, 4])
        };

        let x = self.words.forward(tokens);
        let normal = self.norms[0].forward(x.clone());
        let query = self
            .rotary
            .forward(heads(self.query.forward(normal.clone()), 4));
        let both = heads(self.key_value.forward(normal), 4);
        let key = share(self.rotary.forward(both.clone().narrow(1, 0, 2)));
        let weights = softmax(query.matmul(key.transpose()) / 2.0 + mask, 3);
        let x = x + weights
            .matmul(share(both.narrow(1, 2, 2)))
            .swap_dims(1, 2)
            .flatten(2, 3);
        self.head
            .forward(x.clone() + self.gate.forward(self.norms[1].forward(x)))
    }
}

/// A diffusion model's block, conditioned on the sinusoids of a time step.
#[derive(Module, Debug)]
struct Denoiser {
    time: Linear,
    convs: [Conv2d; 2],
    norm: GroupNorm,
}

impl Denoiser {
    fn new(device: &Device) -> Self {
        let conv = |channels| {
            Conv2dConfig::new(channels, [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .init(device)
        };
        stirred(Self {
            time: LinearConfig::new(WIDTH, 12).init(device),
            convs: [[2, 6], [6, 2]].map(conv),
            norm: GroupNormConfig::new(2, 6).init(device),
        })
    }

    fn forward(&self, noisy: Tensor<4>, step: Tensor<1, Int>) -> Tensor<4> {
        let half = WIDTH / 2;
        let rates = Tensor::<1, Int>::arange(0..half as i64, &step.device()).float()
            * (-1e4f64.ln() / half as f64);
        let angles = step.float().unsqueeze_dim::<2>(1) * rates.exp().unsqueeze();
        let time = self
            .time
            .forward(Tensor::cat(vec![angles.clone().sin(), angles.cos()], 1));
        let time = silu(time).unsqueeze_dims::<4>(&[2, 3]);
        let x = self.norm.forward(self.convs[0].forward(noisy.clone()));
        let x = x * (time.clone().narrow(1, 0, 6) + 1) + time.narrow(1, 6, 6);
        noisy + self.convs[1].forward(silu(x))
    }
}

/// A weight that is kept as a direction and a length.
#[derive(Module, Debug)]
struct Normalized {
    weight_v: Param<Tensor<3>>,
    weight_g: Param<Tensor<3>>,
    bias: Param<Tensor<1>>,
}

impl Normalized {
    fn new(shape: [usize; 3], outputs: usize, device: &Device) -> Self {
        Self {
            weight_v: random_param(shape, device),
            weight_g: random_param([shape[0], 1, 1], device),
            bias: random_param([outputs], device),
        }
    }

    fn weight(&self) -> Tensor<3> {
        let direction = self.weight_v.val();
        self.weight_g.val() * direction.clone() / direction.square().sum_dims(&[1, 2]).sqrt()
    }
}

/// An audio codec: weight norm, causal padding, and an output that is cut to the input's length.
#[derive(Module, Debug)]
struct Codec {
    down: Normalized,
    frequency: Param<Tensor<3>>,
    up: Normalized,
}

impl Codec {
    fn new(device: &Device) -> Self {
        Self {
            down: Normalized::new([4, 1, 8], 4, device),
            frequency: random_param([1, 4, 1], device),
            up: Normalized::new([4, 1, 8], 1, device),
        }
    }

    fn forward(&self, audio: Tensor<3>) -> Tensor<3> {
        let [batch, _, samples] = audio.dims();
        let silence = Tensor::zeros([batch, 1, 4], &audio.device());
        let x = Tensor::cat(vec![silence, audio], 2).pad([(0, (4 - samples % 4) % 4)], 0.0);
        let x = conv1d(
            x,
            self.down.weight(),
            Some(self.down.bias.val()),
            ConvOptions::new([4], [0], [1], 1),
        );
        let x = x.clone() + (x * self.frequency.val()).sin().powi_scalar(2);
        let options = ConvTransposeOptions::new([4], [0], [0], [1], 1);
        conv_transpose1d(x, self.up.weight(), Some(self.up.bias.val()), options)
            .narrow(2, 0, samples)
    }
}

/// A speech encoder: a strided convolution, and as many learned positions as it leaves frames.
#[derive(Module, Debug)]
struct Listener {
    conv: Conv1d,
    positions: Param<Tensor<2>>,
    attention: MultiHeadAttention,
    norm: LayerNorm,
}

impl Listener {
    fn new(device: &Device) -> Self {
        let conv = Conv1dConfig::new(5, WIDTH, 3)
            .with_stride(2)
            .with_padding(PaddingConfig1d::Explicit(1, 1));
        stirred(Self {
            conv: conv.init(device),
            positions: random_param([400, WIDTH], device),
            attention: MultiHeadAttentionConfig::new(WIDTH, 2).init(device),
            norm: LayerNormConfig::new(WIDTH).init(device),
        })
    }

    fn forward(&self, mel: Tensor<3>) -> Tensor<3> {
        let x = gelu(self.conv.forward(mel)).permute([0, 2, 1]);
        let frames = x.dims()[1];
        assert!(frames <= 400, "the audio is too long");
        let x = x + self.positions.val().slice_dim(0, 0..frames).unsqueeze();
        self.norm
            .forward(x.clone() + self.attention.forward(MhaInput::self_attn(x)).context)
    }
}

pub fn add(suite: &mut Suite) {
    suite.layer("vision_transformer", "batch 3 8 12", Vit::new, Vit::forward);
    suite.model(
        "rotary_decoder",
        &[("tokens", Draw::Below(30), "batch length")],
        Decoder::new,
        |model, inputs| [output("logits", model.forward(inputs.get("tokens")))],
    );
    let noisy = [
        ("noisy", Draw::Normal, "batch 2 height width"),
        ("step", Draw::Below(50), "batch"),
    ];
    suite.model("denoiser", &noisy, Denoiser::new, |model, inputs| {
        [output(
            "noise",
            model.forward(inputs.get("noisy"), inputs.get("step")),
        )]
    });
    suite.layer("codec", "batch 1 samples", Codec::new, Codec::forward);
    suite.layer(
        "speech_encoder",
        "batch 5 frames",
        Listener::new,
        Listener::forward,
    );
}
