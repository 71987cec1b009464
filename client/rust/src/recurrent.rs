//! Recurrent modules, which a capture would otherwise unroll over the length.

use burn::backend::ir::CustomOpIr;
use burn::module::Module;
use burn::nn::activation::Activation;
use burn::nn::{BiGru, BiLstm, BiRnn, Gru, Lstm, LstmState, Rnn, RnnState};
use burn::tensor::Tensor;

use crate::trace::Op;
use crate::trace::capture::{record_custom, recorded};
use crate::weights;

/// Begin the id of a custom operation. After it comes Kiln's op, or what Kiln lacks.
const OP: &str = "kiln: ";
const REFUSAL: &str = "kiln lacks: ";

/// Calls `module.forward(x, state)`. An export records that as one op, with a free length.
///
/// ```
/// # use burn::prelude::*;
/// # let device = Device::default();
/// # let lstm = burn::nn::LstmConfig::new(4, 8, true).init(&device);
/// # let x = Tensor::zeros([2, 5, 4], &device);
/// let (y, state) = kiln_burn::recurrent(&lstm, x, None);
/// # assert_eq!(y.dims(), [2, 5, 8]);
/// ```
pub fn recurrent<R: Recurrent>(module: &R, x: Tensor<3>, state: Option<R::State>) -> R::Output {
    module.call(x, state)
}

/// The modules that [`recurrent`] takes: `Lstm`, `Gru` and `Rnn`, and their bidirectional forms.
pub trait Recurrent {
    /// The initial state that its `forward` takes.
    type State;
    /// What its `forward` returns.
    type Output;

    #[doc(hidden)]
    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output;
}

/// A part of Kiln's op, or else what Kiln lacks.
type Text = Result<String, String>;

/// Records one call of `module`, and returns y and `N` states. States of rank 3 are those of a
/// bidirectional module.
fn record<const D: usize, const N: usize>(
    module: &impl Module,
    op: Text,
    batch_first: bool,
    d_hidden: usize,
    x: Tensor<3>,
    initial: Option<[Tensor<D>; N]>,
) -> (Tensor<3>, [Tensor<D>; N]) {
    let (device, [first, second, _]) = (x.device(), x.dims());
    let (batch, directions) = (if batch_first { first } else { second }, D - 1);
    let state_shape = &[directions, batch, d_hidden][3 - D..];
    let y = Tensor::empty([first, second, directions * d_hidden], &device);
    let last: [Tensor<D>; N] = std::array::from_fn(|_| Tensor::empty(state_shape, &device));

    let mut inputs = vec![x.into_dispatch()];
    inputs.extend(initial.into_iter().flatten().map(Tensor::into_dispatch));
    let ports = inputs.len();
    weights::replace(module, &mut |_, _, tensor| {
        inputs.push(tensor.clone());
        tensor
    });
    let mut outputs = vec![y.clone().into_dispatch()];
    outputs.extend(last.clone().map(Tensor::into_dispatch));
    let id = op.map_or_else(|what| format!("{REFUSAL}{what}"), |op| format!("{OP}{op}"));
    record_custom(id, &inputs, &outputs, ports);
    (y, last)
}

/// The meaning of one output of what `record` recorded.
pub(crate) fn decode(op: &CustomOpIr, output: usize) -> Option<Op> {
    if let Some(what) = op.id.strip_prefix(REFUSAL) {
        return Some(Op::Unsupported(what.to_owned()));
    }
    let text = op.id.strip_prefix(OP)?.to_owned();
    let (ports, outputs): (&[_], &[_]) = match op.outputs.len() {
        3 => (&["x", "cell", "hidden"], &["", "cell", "hidden"]),
        _ => (&["x", "hidden"], &["", "hidden"]),
    };
    Some(Op::Recurrent {
        text,
        ports: &ports[..op.scalars[0].elem::<i64>() as usize],
        output: outputs[output],
    })
}

fn is_traced(x: &Tensor<3>) -> bool {
    recorded(&x.clone().into_dispatch()).is_some()
}

fn activation(field: &str, activation: &Activation) -> Text {
    let kind = match activation {
        Activation::Relu(_) => "RELU",
        Activation::Tanh(_) => "TANH",
        Activation::Sigmoid(_) => "SIGMOID",
        _ => {
            return Err(format!(
                "a recurrent module whose {field} is not Relu, Tanh or Sigmoid"
            ));
        }
    };
    Ok(format!(" {field} {{ kind: {kind} }}"))
}

fn clip(limit: Option<f64>) -> String {
    limit.map_or(String::new(), |limit| format!(" clip: {:?}", limit as f32))
}

fn lstm_attributes(lstm: &Lstm) -> Text {
    use Activation::{Sigmoid, Tanh};
    let activations = (
        &lstm.gate_activation,
        &lstm.cell_activation,
        &lstm.hidden_activation,
    );
    match (activations, lstm.clip, lstm.input_forget) {
        ((Sigmoid(_), Tanh(_), Tanh(_)), None, false) => Ok(String::new()),
        _ => Err("an Lstm with clip, input_forget or activations of its own".to_owned()),
    }
}

fn gru_attributes(gru: &Gru) -> Text {
    let gate = activation("gate_activation", &gru.gate_activation)?;
    let hidden = activation("hidden_activation", &gru.hidden_activation)?;
    Ok(format!(
        " reset_after: {}{gate}{hidden}{}",
        gru.reset_after,
        clip(gru.clip)
    ))
}

fn rnn_attributes(rnn: &Rnn) -> Text {
    Ok(activation("hidden_activation", &rnn.hidden_activation)? + &clip(rnn.clip))
}

fn one_way(name: &str, batch_first: bool, reverse: bool, attributes: Text) -> Text {
    Ok(format!(
        "{name} {{ batch_first: {batch_first} reverse: {reverse}{} }}",
        attributes?
    ))
}

/// `usual` says that the forward half has the layout and the direction that its config gives it.
fn both_ways(name: &str, batch_first: bool, usual: bool, [forward, reverse]: [Text; 2]) -> Text {
    match (forward?, reverse?) {
        (forward, reverse) if usual && forward == reverse => {
            Ok(format!("{name} {{ batch_first: {batch_first}{forward} }}"))
        }
        _ => Err(format!(
            "a {name} whose two directions have different settings"
        )),
    }
}

impl Recurrent for Lstm {
    type State = LstmState<2>;
    type Output = (Tensor<3>, LstmState<2>);

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let op = one_way(
            "lstm",
            self.batch_first,
            self.reverse,
            lstm_attributes(self),
        );
        let state = state.map(|state| [state.cell, state.hidden]);
        let (y, [cell, hidden]) = record(self, op, self.batch_first, self.d_hidden, x, state);
        (y, LstmState::new(cell, hidden))
    }
}

impl Recurrent for BiLstm {
    type State = LstmState<3>;
    type Output = (Tensor<3>, LstmState<3>);

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let usual = self.forward.batch_first && !self.forward.reverse;
        let halves = [&self.forward, &self.reverse].map(lstm_attributes);
        let op = both_ways("bi_lstm", self.batch_first, usual, halves);
        let state = state.map(|state| [state.cell, state.hidden]);
        let (y, [cell, hidden]) = record(self, op, self.batch_first, self.d_hidden, x, state);
        (y, LstmState::new(cell, hidden))
    }
}

impl Recurrent for Gru {
    type State = Tensor<2>;
    type Output = Tensor<3>;

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let op = one_way("gru", true, false, gru_attributes(self));
        let state = state.map(|hidden| [hidden]);
        record(self, op, true, self.d_hidden, x, state).0
    }
}

impl Recurrent for BiGru {
    type State = Tensor<3>;
    type Output = (Tensor<3>, Tensor<3>);

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let halves = [&self.forward, &self.reverse].map(gru_attributes);
        let op = both_ways("bi_gru", self.batch_first, true, halves);
        let state = state.map(|hidden| [hidden]);
        let (y, [hidden]) = record(self, op, self.batch_first, self.d_hidden, x, state);
        (y, hidden)
    }
}

impl Recurrent for Rnn {
    type State = RnnState<2>;
    type Output = (Tensor<3>, RnnState<2>);

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let op = one_way("rnn", self.batch_first, self.reverse, rnn_attributes(self));
        let state = state.map(|state| [state.hidden]);
        let (y, [hidden]) = record(self, op, self.batch_first, self.d_hidden, x, state);
        (y, RnnState::new(hidden))
    }
}

impl Recurrent for BiRnn {
    type State = RnnState<3>;
    type Output = (Tensor<3>, RnnState<3>);

    fn call(&self, x: Tensor<3>, state: Option<Self::State>) -> Self::Output {
        if !is_traced(&x) {
            return self.forward(x, state);
        }
        let usual = self.forward.batch_first && !self.forward.reverse;
        let halves = [&self.forward, &self.reverse].map(rnn_attributes);
        let op = both_ways("bi_rnn", self.batch_first, usual, halves);
        let state = state.map(|state| [state.hidden]);
        let (y, [hidden]) = record(self, op, self.batch_first, self.d_hidden, x, state);
        (y, RnnState::new(hidden))
    }
}
