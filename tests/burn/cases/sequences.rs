//! Transformers and recurrent networks.

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::transformer::{
    TransformerDecoder, TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoder,
    TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{
    BiLstm, BiLstmConfig, Embedding, EmbeddingConfig, Gru, GruConfig, Linear, LinearConfig, Lstm,
    LstmConfig, LstmState, PositionalEncoding, PositionalEncodingConfig,
};
use burn::prelude::*;
use burn::tensor::activation::{log_softmax, softmax};
use burn::tensor::module::linear;
use kiln_burn::{Inputs, Output, output, recurrent};

use crate::suite::{Draw, Spec, Suite, stirred};

const MASK: Spec = ("mask_pad", Draw::Mask, "batch length");

fn small_encoder() -> TransformerEncoderConfig {
    TransformerEncoderConfig::new(16, 24, 4, 2)
}

fn encode(encoder: &TransformerEncoder, inputs: &Inputs) -> [Output; 1] {
    let input = TransformerEncoderInput::new(inputs.get("x")).mask_pad(inputs.get("mask_pad"));
    [output("y", encoder.forward(input))]
}

/// Classifies a text by its first token.
#[derive(Module, Debug)]
struct Classifier {
    embedding_token: Embedding,
    embedding_pos: Embedding,
    transformer: TransformerEncoder,
    output: Linear,
}

impl Classifier {
    fn new(encoder: TransformerEncoderConfig, words: usize, device: &Device) -> Self {
        stirred(Self {
            embedding_token: EmbeddingConfig::new(words, encoder.d_model).init(device),
            embedding_pos: EmbeddingConfig::new(256, encoder.d_model).init(device),
            output: LinearConfig::new(encoder.d_model, 4).init(device),
            transformer: encoder.with_norm_first(true).init(device),
        })
    }

    fn forward(&self, inputs: &Inputs) -> [Output; 1] {
        let tokens: Tensor<2, Int> = inputs.get("tokens");
        let [batch, length] = tokens.dims();
        let grid = Tensor::<1, Int>::arange(0..length as i64, &tokens.device())
            .reshape([1, length])
            .repeat(&[batch, 1]);
        let x = (self.embedding_pos.forward(grid) + self.embedding_token.forward(tokens)) / 2;
        let x = self
            .transformer
            .forward(TransformerEncoderInput::new(x).mask_pad(inputs.get("mask_pad")));
        let first = x.slice([0..batch, 0..1]).squeeze_dim::<2>(1);
        [output("y", softmax(self.output.forward(first), 1))]
    }
}

/// Its output layer is its embedding.
#[derive(Module, Debug)]
struct Translator {
    words: Embedding,
    positions: PositionalEncoding,
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
}

impl Translator {
    fn new(device: &Device) -> Self {
        stirred(Self {
            words: EmbeddingConfig::new(30, 8).init(device),
            positions: PositionalEncodingConfig::new(8)
                .with_max_sequence_size(600)
                .init(device),
            encoder: TransformerEncoderConfig::new(8, 12, 2, 1).init(device),
            decoder: TransformerDecoderConfig::new(8, 12, 2, 1).init(device),
        })
    }

    fn forward(&self, source: Tensor<2, Int>, target: Tensor<2, Int>) -> Tensor<3> {
        let embed = |tokens| self.positions.forward(self.words.forward(tokens));
        let padding = source.clone().equal_elem(0);
        let memory = self
            .encoder
            .forward(TransformerEncoderInput::new(embed(source)).mask_pad(padding.clone()));
        let [batch, length] = target.dims();
        let future = generate_autoregressive_mask(batch, length, &target.device());
        let input = TransformerDecoderInput::new(embed(target), memory)
            .target_mask_attn(future)
            .memory_mask_pad(padding);
        linear(
            self.decoder.forward(input),
            self.words.weight.val().transpose(),
            None,
        )
    }
}

#[derive(Module, Debug)]
struct Forecaster {
    layers: Vec<Lstm>,
    head: Linear,
}

impl Forecaster {
    fn new(device: &Device) -> Self {
        Self {
            layers: [3, 6]
                .map(|width| LstmConfig::new(width, 6, true).init(device))
                .into(),
            head: LinearConfig::new(6, 2).init(device),
        }
    }

    fn forward(&self, inputs: &Inputs) -> [Output; 3] {
        let initial = LstmState::new(inputs.get("cell"), inputs.get("hidden"));
        let (x, state) = recurrent(&self.layers[0], inputs.get("x"), Some(initial));
        let (x, _) = recurrent(&self.layers[1], x, None);
        let [batch, length, width] = x.dims();
        let last = x
            .slice([0..batch, length - 1..length])
            .reshape([batch, width]);
        [
            output("y", self.head.forward(last)),
            output("next_cell", state.cell),
            output("next_hidden", state.hidden),
        ]
    }
}

#[derive(Module, Debug)]
struct Sentiment {
    words: Embedding,
    gru: Gru,
    head: Linear,
}

impl Sentiment {
    fn new(device: &Device) -> Self {
        Self {
            words: EmbeddingConfig::new(30, 5).init(device),
            gru: GruConfig::new(5, 7, true).init(device),
            head: LinearConfig::new(7, 2).init(device),
        }
    }

    /// The mean over the tokens that are not padding.
    fn forward(&self, tokens: Tensor<2, Int>, padding: Tensor<2, Bool>) -> Tensor<2> {
        let x = recurrent(&self.gru, self.words.forward(tokens), None);
        let kept = padding.bool_not().float().unsqueeze_dim::<3>(2);
        let mean = (x * kept.clone()).sum_dim(1) / kept.sum_dim(1).clamp_min(1);
        self.head.forward(mean.squeeze_dim(1))
    }
}

#[derive(Module, Debug)]
struct Tagger {
    embedding: Embedding,
    lstm: BiLstm,
    output: Linear,
}

impl Tagger {
    fn new(device: &Device) -> Self {
        Self {
            embedding: EmbeddingConfig::new(30, 5).init(device),
            lstm: BiLstmConfig::new(5, 4, true).init(device),
            output: LinearConfig::new(8, 3).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let (x, _) = recurrent(&self.lstm, self.embedding.forward(tokens), None);
        log_softmax(self.output.forward(x), 2)
    }
}

pub fn add(suite: &mut Suite) {
    let vectors = [("x", Draw::Normal, "batch length 16"), MASK];
    suite.model(
        "encoder",
        &vectors,
        |device| stirred(small_encoder().init(device)),
        encode,
    );
    let tokens = [("tokens", Draw::Tokens(30), "batch length"), MASK];
    let classifiers = [
        ("classifier", false, 8),
        ("quiet_classifier", true, 8),
        ("classifier_of_one_token", false, 1),
    ];
    for (name, quiet, sample) in classifiers {
        let init = move |device: &Device| {
            Classifier::new(small_encoder().with_quiet_softmax(quiet), 30, device)
        };
        suite
            .model(name, &tokens, init, Classifier::forward)
            .bounds("length", 1, 256)
            .sample(sample);
    }
    let texts = [
        ("source", Draw::Below(30), "batch words"),
        ("target", Draw::Below(30), "batch length"),
    ];
    suite.model("translator", &texts, Translator::new, |model, inputs| {
        [output(
            "logits",
            model.forward(inputs.get("source"), inputs.get("target")),
        )]
    });

    let series = [
        ("x", Draw::Normal, "batch length 3"),
        ("cell", Draw::Normal, "batch 6"),
        ("hidden", Draw::Normal, "batch 6"),
    ];
    suite.model(
        "stacked_lstms",
        &series,
        Forecaster::new,
        Forecaster::forward,
    );
    suite.model("gru_sentiment", &tokens, Sentiment::new, |model, inputs| {
        [output(
            "y",
            model.forward(inputs.get("tokens"), inputs.get("mask_pad")),
        )]
    });
    suite.model("tagger", &tokens[..1], Tagger::new, |model, inputs| {
        [output("y", model.forward(inputs.get("tokens")))]
    });
}

pub fn add_benchmarks(suite: &mut Suite) {
    let config = || TransformerEncoderConfig::new(256, 1024, 8, 4);
    let vectors = [("x", Draw::Normal, "batch length 256"), MASK];
    suite.model(
        "encoder",
        &vectors,
        move |device| stirred(config().init(device)),
        encode,
    );
    let tokens = [("tokens", Draw::Tokens(28996), "batch length"), MASK];
    let init = move |device: &Device| Classifier::new(config(), 28996, device);
    suite
        .model("topics", &tokens, init, Classifier::forward)
        .bounds("length", 1, 256);
}
