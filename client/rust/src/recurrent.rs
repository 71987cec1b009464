//! Recurrent modules, which a capture would otherwise unroll over the length.

use burn::backend::DispatchTensor;
use burn::backend::ir::CustomOpIr;
use burn::module::Module;
use burn::nn::activation::Activation;
use burn::nn::{BiGru, BiLstm, BiRnn, Gru, Lstm, LstmState, Rnn, RnnState};
use burn::tensor::{Device, Tensor};

use crate::trace::Op;
use crate::trace::capture::{record_custom, recorded};
use crate::weights;

/// Begin the id of a custom operation. After it comes Kiln's op, or what Kiln lacks.
const OP: &str = "kiln: ";
const REFUSAL: &str = "kiln lacks: ";

/// Calls `module.forward(x, state)`, and during an export records that as one op with a free length.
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

/// One call of a module, during an export.
struct Call {
    x: Tensor<3>,
    batch_first: bool,
    d_hidden: usize,
    /// The op's text, or else what Kiln lacks.
    op: Result<String, String>,
}

impl Call {
    /// Returns y and `N` states. States of rank 3 are those of a bidirectional module.
    fn record<const D: usize, const N: usize>(
        self,
        module: &impl Module,
        initial: Option<[Tensor<D>; N]>,
    ) -> (Tensor<3>, [Tensor<D>; N]) {
        let (device, [first, second, _]): (Device, _) = (self.x.device(), self.x.dims());
        let (batch, directions) = (if self.batch_first { first } else { second }, D - 1);
        let state_shape = &[directions, batch, self.d_hidden][3 - D..];
        let y = Tensor::empty([first, second, directions * self.d_hidden], &device);
        let last: [Tensor<D>; N] = std::array::from_fn(|_| Tensor::empty(state_shape, &device));

        let mut inputs = vec![self.x.into_dispatch()];
        inputs.extend(initial.into_iter().flatten().map(Tensor::into_dispatch));
        let ports = inputs.len();
        weights::replace(module, &mut |_, _, tensor: DispatchTensor| {
            inputs.push(tensor.clone());
            tensor
        });
        let mut outputs = vec![y.clone().into_dispatch()];
        outputs.extend(last.clone().map(Tensor::into_dispatch));
        let id = self
            .op
            .map_or_else(|what| format!("{REFUSAL}{what}"), |op| format!("{OP}{op}"));
        record_custom(id, &inputs, &outputs, ports);
        (y, last)
    }
}

/// The meaning of one output of what `Call::record` recorded.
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

fn activation(field: &str, activation: &Activation) -> Result<String, String> {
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

fn lstm_attributes(lstm: &Lstm) -> Result<String, String> {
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

fn gru_attributes(gru: &Gru) -> Result<String, String> {
    let gate = activation("gate_activation", &gru.gate_activation)?;
    let hidden = activation("hidden_activation", &gru.hidden_activation)?;
    Ok(format!(
        " reset_after: {}{gate}{hidden}{}",
        gru.reset_after,
        clip(gru.clip)
    ))
}

fn rnn_attributes(rnn: &Rnn) -> Result<String, String> {
    Ok(activation("hidden_activation", &rnn.hidden_activation)? + &clip(rnn.clip))
}

fn one_way(
    name: &str,
    batch_first: bool,
    reverse: bool,
    attributes: Result<String, String>,
) -> Result<String, String> {
    Ok(format!(
        "{name} {{ batch_first: {batch_first} reverse: {reverse}{} }}",
        attributes?
    ))
}

/// `usual` says that the forward half has the layout and the direction that its config gives it.
fn both_ways(
    name: &str,
    batch_first: bool,
    usual: bool,
    [forward, reverse]: [Result<String, String>; 2],
) -> Result<String, String> {
    match (forward?, reverse?) {
        (forward, reverse) if usual && forward == reverse => {
            Ok(format!("{name} {{ batch_first: {batch_first}{forward} }}"))
        }
        _ => Err(format!(
            "a {name} whose two directions have different settings"
        )),
    }
}

/// `$record` runs in place of the module's `forward` during an export.
macro_rules! implement {
    ($module:ty, $state:ty => $output:ty, |$this:ident, $call:ident, $initial:ident| $batch_first:expr, $op:expr, $record:expr) => {
        impl Recurrent for $module {
            type State = $state;
            type Output = $output;

            fn call(&self, x: Tensor<3>, $initial: Option<$state>) -> $output {
                if !is_traced(&x) {
                    return self.forward(x, $initial);
                }
                let $this = self;
                let $call = Call {
                    x,
                    batch_first: $batch_first,
                    d_hidden: self.d_hidden,
                    op: $op,
                };
                $record
            }
        }
    };
}

fn record_lstm<const D: usize>(
    call: Call,
    module: &impl Module,
    state: Option<LstmState<D>>,
) -> (Tensor<3>, LstmState<D>) {
    let (y, [cell, hidden]) = call.record(module, state.map(|state| [state.cell, state.hidden]));
    (y, LstmState::new(cell, hidden))
}

fn record_gru<const D: usize>(
    call: Call,
    module: &impl Module,
    state: Option<Tensor<D>>,
) -> (Tensor<3>, Tensor<D>) {
    let (y, [hidden]) = call.record(module, state.map(|hidden| [hidden]));
    (y, hidden)
}

fn record_rnn<const D: usize>(
    call: Call,
    module: &impl Module,
    state: Option<RnnState<D>>,
) -> (Tensor<3>, RnnState<D>) {
    let (y, hidden) = record_gru(call, module, state.map(|state| state.hidden));
    (y, RnnState::new(hidden))
}

implement!(Lstm, LstmState<2> => (Tensor<3>, LstmState<2>), |m, call, state|
    m.batch_first,
    one_way("lstm", m.batch_first, m.reverse, lstm_attributes(m)),
    record_lstm(call, m, state)
);
implement!(Gru, Tensor<2> => Tensor<3>, |m, call, state|
    true,
    one_way("gru", true, false, gru_attributes(m)),
    record_gru(call, m, state).0
);
implement!(Rnn, RnnState<2> => (Tensor<3>, RnnState<2>), |m, call, state|
    m.batch_first,
    one_way("rnn", m.batch_first, m.reverse, rnn_attributes(m)),
    record_rnn(call, m, state)
);
implement!(BiLstm, LstmState<3> => (Tensor<3>, LstmState<3>), |m, call, state|
    m.batch_first,
    both_ways("bi_lstm", m.batch_first, m.forward.batch_first && !m.forward.reverse,
        [&m.forward, &m.reverse].map(lstm_attributes)),
    record_lstm(call, m, state)
);
implement!(BiGru, Tensor<3> => (Tensor<3>, Tensor<3>), |m, call, state|
    m.batch_first,
    both_ways("bi_gru", m.batch_first, true, [&m.forward, &m.reverse].map(gru_attributes)),
    record_gru(call, m, state)
);
implement!(BiRnn, RnnState<3> => (Tensor<3>, RnnState<3>), |m, call, state|
    m.batch_first,
    both_ways("bi_rnn", m.batch_first, m.forward.batch_first && !m.forward.reverse,
        [&m.forward, &m.reverse].map(rnn_attributes)),
    record_rnn(call, m, state)
);
