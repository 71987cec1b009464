//! Models of sequences: a bare TransformerEncoder, a classifier around one, and a BiLSTM tagger.

use crate::{Inputs, Model};
use burn::module::Module;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{BiLstm, BiLstmConfig, Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::tensor::activation::{log_softmax, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct EncoderSizes {
    d_model: usize,
    d_ff: usize,
    n_heads: usize,
    n_layers: usize,
    norm_first: bool,
    quiet_softmax: bool,
}

impl EncoderSizes {
    pub fn init<B: Backend>(&self) -> TransformerEncoder<B> {
        TransformerEncoderConfig::new(self.d_model, self.d_ff, self.n_heads, self.n_layers)
            .with_norm_first(self.norm_first)
            .with_quiet_softmax(self.quiet_softmax)
            .init(&Default::default())
    }
}

impl<B: Backend> Model<B> for TransformerEncoder<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let x = inputs.floats("x");
        let (mask_pad, mask_attn) = (inputs.mask("mask_pad"), inputs.mask("mask_attn"));
        move || {
            let mut input = TransformerEncoderInput::new(x.clone());
            if let Some(mask) = &mask_pad {
                input = input.mask_pad(mask.clone());
            }
            if let Some(mask) = &mask_attn {
                input = input.mask_attn(mask.clone());
            }
            self.forward(input).into_data()
        }
    }
}

#[derive(Deserialize)]
pub struct TopicsSizes {
    encoder: EncoderSizes,
    words: usize,
    positions: usize,
    classes: usize,
}

/// Classifies a text by its first token, as Burn's own example does.
#[derive(Module, Debug)]
pub struct Topics<B: Backend> {
    embedding_token: Embedding<B>,
    embedding_pos: Embedding<B>,
    transformer: TransformerEncoder<B>,
    output: Linear<B>,
}

impl TopicsSizes {
    pub fn init<B: Backend>(&self) -> Topics<B> {
        let (device, width) = (&Default::default(), self.encoder.d_model);
        Topics {
            embedding_token: EmbeddingConfig::new(self.words, width).init(device),
            embedding_pos: EmbeddingConfig::new(self.positions, width).init(device),
            transformer: self.encoder.init(),
            output: LinearConfig::new(width, self.classes).init(device),
        }
    }
}

impl<B: Backend> Model<B> for Topics<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let tokens = inputs.ints::<B, 2>("tokens");
        let mask_pad = inputs.mask("mask_pad").expect("mask_pad is required");
        move || {
            let length = tokens.dims()[1] as i64;
            let positions = Tensor::<B, 1, Int>::arange(0..length, &tokens.device()).unsqueeze();
            let x = self.embedding_token.forward(tokens.clone())
                + self.embedding_pos.forward(positions);
            let input = TransformerEncoderInput::new(x / 2.0).mask_pad(mask_pad.clone());
            let first = self.transformer.forward(input).narrow(1, 0, 1);
            softmax(self.output.forward(first.squeeze_dim::<2>(1)), 1).into_data()
        }
    }
}

#[derive(Deserialize)]
pub struct TaggerSizes {
    words: usize,
    d_model: usize,
    d_hidden: usize,
    tags: usize,
}

#[derive(Module, Debug)]
pub struct Tagger<B: Backend> {
    embedding: Embedding<B>,
    lstm: BiLstm<B>,
    output: Linear<B>,
}

impl TaggerSizes {
    pub fn init<B: Backend>(&self) -> Tagger<B> {
        let device = &Default::default();
        Tagger {
            embedding: EmbeddingConfig::new(self.words, self.d_model).init(device),
            lstm: BiLstmConfig::new(self.d_model, self.d_hidden, true).init(device),
            output: LinearConfig::new(2 * self.d_hidden, self.tags).init(device),
        }
    }
}

impl<B: Backend> Model<B> for Tagger<B> {
    fn call(&self, inputs: &Inputs) -> impl Fn() -> TensorData {
        let tokens = inputs.ints("tokens");
        move || {
            let x = self.embedding.forward(tokens.clone());
            let (y, _) = self.lstm.forward(x, None);
            log_softmax(self.output.forward(y), 2).into_data()
        }
    }
}
