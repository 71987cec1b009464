//! Runs `forward` on Burn's capture device, which records operations and computes nothing.

use burn::backend::ir::{CustomOpIr, OperationIr, ScalarIr, TensorIr};
use burn::backend::{BackendTensor, DispatchTensor, DispatchTensorKind};
use burn::tensor::{DType, Device, DeviceConfig};
use burn_router::RouterClient;

use super::{Op, Trace, tidy, translate};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::panics;
use crate::signature::Input;
use crate::sizes::Stated;
use crate::tensors::{self, Inputs};
use crate::weights::Weight;

pub(crate) struct Tracer<'a> {
    model: &'a dyn Model,
    weights: &'a [Weight],
    inputs: &'a [Input],
    axes: &'a [Stated],
    device: Device,
}

/// The tensors at the edges of a capture.
#[derive(Default)]
pub(super) struct Boundary {
    /// The inputs and the weights.
    pub sources: Vec<(TensorIr, Op)>,
    pub outputs: Vec<(String, TensorIr)>,
}

impl<'a> Tracer<'a> {
    /// `real` is the device whose default types `forward` would meet.
    pub fn new(
        model: &'a dyn Model,
        weights: &'a [Weight],
        inputs: &'a [Input],
        axes: &'a [Stated],
        real: &Device,
    ) -> Self {
        let types = real.settings();
        let config = DeviceConfig::default()
            .float_dtype(types.float_dtype)
            .int_dtype(types.int_dtype)
            .bool_dtype(types.bool_dtype);
        let device = Device::capture();
        // A capture device can be configured only inside a scope.
        let configured = device.capture_scope(|scope| {
            device
                .clone()
                .configure(config)
                .expect("a new device takes any types");
            scope.complete([], [])
        });
        configured.expect("a new device is not in use");
        Self {
            model,
            weights,
            inputs,
            axes,
            device,
        }
    }

    /// The trace shares its constants with `first` where it can. `Error::Failed` means that
    /// `forward` does not take these sizes.
    pub fn trace(&self, point: &[usize], first: Option<&Trace>) -> Result<Trace> {
        self.last_of(1, point, first)
    }

    /// Refuses a `forward` that keeps state, or draws random numbers on the host.
    pub fn check_repeatable(&self, point: &[usize], first: &Trace) -> Result<()> {
        let again = self.last_of(2, point, Some(first))?;
        if (&again.steps, &again.outputs) == (&first.steps, &first.outputs) {
            return Ok(());
        }
        Err(Error::NotAGraph(
            "does something else when it is called again on the same inputs. It may draw random \
             numbers, or keep state: make those inputs of the model"
                .to_owned(),
        ))
    }

    fn last_of(&self, runs: usize, point: &[usize], first: Option<&Trace>) -> Result<Trace> {
        let label = crate::sizes::label(self.axes.iter().map(|axis| &axis.name), point);
        let mut boundary = Boundary::default();
        let captured = panics::catch(|| {
            self.device.capture_scope(|scope| {
                self.run(runs, point, &mut boundary);
                // Burn's own boundaries may not name a tensor twice, or one that an op consumed.
                scope.complete([], [])
            })
        });
        match captured.and_then(|captured| captured.map_err(|error| error.to_string())) {
            Ok(captured) => tidy::tidy(translate::translate(captured, boundary, label), first),
            Err(message) => Err(explain(message, label)),
        }
    }

    fn run(&self, runs: usize, point: &[usize], boundary: &mut Boundary) {
        let ir = |tensor: &DispatchTensor| recorded(tensor).expect("it is on the capture device");
        let inputs = self.inputs.iter().enumerate().map(|(index, input)| {
            let shape = input.shape_at(self.axes, point);
            let tensor = tensors::placeholder(shape, input.sample.dtype(), &self.device);
            boundary.sources.push((ir(&tensor), Op::Input(index)));
            (input.name.clone(), tensor)
        });
        let inputs = Inputs(inputs.collect());

        let mut weights = self.weights.iter().enumerate();
        let forward = self.model.on(&self.device, &mut |_, _, _| {
            let (index, weight) = weights.next().expect("a module keeps its tensors");
            let tensor = tensors::create(weight.data.clone(), &self.device);
            boundary.sources.push((ir(&tensor), Op::Weight(index)));
            tensor
        });
        for _ in 0..runs {
            let outputs = forward(&inputs).into_iter().map(|output| {
                let Some(tensor) = recorded(&output.tensor) else {
                    panic!(
                        "the output {:?} is not on the same device as the inputs",
                        output.name
                    );
                };
                (output.name, tensor)
            });
            boundary.outputs = outputs.collect();
        }
    }
}

/// Burn has no error type for these faults, so its messages tell them apart.
fn explain(message: String, sizes: String) -> Error {
    const READS: [&str; 3] = [
        "has no concrete value",
        "has no initialized value",
        "from a capture device",
    ];
    if READS.iter().any(|part| message.contains(part)) {
        return Error::NotAGraph(format!(
            "reads a tensor's values on the host at {sizes}, as into_data, into_scalar, nonzero \
             and one_hot do, so its operations depend on the data. Use tensor operations, such \
             as mask_where in place of an `if`"
        ));
    }
    let advice = match message.contains("wrong backend")
        || message.contains("same backend")
        || message.contains("same device")
    {
        true => {
            ". Use the model that the closure is given, and create tensors on an input's device"
        }
        false => "",
    };
    let message = message + advice;
    Error::Failed { sizes, message }
}

/// What the capture calls a tensor, unless that is on another device.
pub(crate) fn recorded(tensor: &DispatchTensor) -> Option<TensorIr> {
    with_client(tensor, |ir, _| ir)
}

/// Records that `id` makes the placeholders `outputs` from `inputs`, of which the first `count` are
/// not weights.
pub(crate) fn record_custom(
    id: String,
    inputs: &[DispatchTensor],
    outputs: &[DispatchTensor],
    count: usize,
) {
    let ir = |tensors: &[DispatchTensor]| {
        let ir = |tensor| recorded(tensor).expect("the tensors are not on the same device");
        tensors.iter().map(ir).collect()
    };
    let op = OperationIr::Custom(CustomOpIr {
        id,
        inputs: ir(inputs),
        outputs: ir(outputs),
        scalars: vec![ScalarIr::new(count as i64, &DType::I64)],
    });
    with_client(&inputs[0], |_, register| register(op));
}

fn with_client<T>(
    tensor: &DispatchTensor,
    work: impl FnOnce(TensorIr, &dyn Fn(OperationIr)) -> T,
) -> Option<T> {
    use BackendTensor::{Bool, Float, Int};
    match &tensor.kind {
        DispatchTensorKind::Capture(Float(tensor) | Int(tensor) | Bool(tensor)) => {
            Some(work(tensor.clone().into_ir(), &|op| {
                tensor.client.register_op(op)
            }))
        }
        _ => None,
    }
}
