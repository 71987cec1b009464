//! Reduces a trace to what its outputs depend on, in a form that does not vary with the sizes.

use super::{Op, Trace, products};
use crate::element::Element;
use crate::error::{Error, Result};

/// A size from here on is a subtraction that wrapped, in a build without overflow checks.
const WRAPPED: i64 = 1 << 48;

pub(super) fn tidy(mut trace: Trace, first: Option<&Trace>) -> Result<Trace> {
    products::unswap_matmuls(&mut trace.steps);
    products::gather_linears(&mut trace.steps);
    prune(&mut trace);
    for step in &trace.steps {
        if let Op::Unsupported(what) = &step.op {
            return Err(Error::Unsupported(what.clone()));
        }
        Element::of(step.dtype, || {
            format!("the result of {}", step.op.describe())
        })?;
        if !step.shape.iter().all(|size| (1..WRAPPED).contains(size)) {
            let (op, shape) = (step.op.describe(), &step.shape);
            return Err(Error::Failed {
                sizes: trace.label,
                message: format!("{op} gives a tensor of shape {shape:?}, which is empty"),
            });
        }
    }

    let shared = first.iter().flat_map(|first| &first.steps);
    let shared: Vec<_> = shared.filter_map(|step| step.data.as_ref()).collect();
    for data in trace.steps.iter_mut().filter_map(|step| step.data.as_mut()) {
        match shared.iter().find(|&&same| same == data) {
            Some(&same) => *data = same.clone(),
            None if first.is_some() => trace.own_bytes += data.0.as_bytes().len(),
            None => {}
        }
    }
    Ok(trace)
}

fn prune(trace: &mut Trace) {
    let mut live = vec![false; trace.steps.len()];
    for &(_, step) in &trace.outputs {
        live[step] = true;
    }
    for (index, step) in trace.steps.iter().enumerate().rev() {
        if live[index] {
            step.inputs.iter().for_each(|&input| live[input] = true);
        }
    }

    let mut moved = Vec::with_capacity(live.len());
    for (mut step, live) in std::mem::take(&mut trace.steps).into_iter().zip(live) {
        moved.push(trace.steps.len());
        if live {
            step.inputs
                .iter_mut()
                .for_each(|input| *input = moved[*input]);
            trace.steps.push(step);
        }
    }
    trace
        .outputs
        .iter_mut()
        .for_each(|(_, step)| *step = moved[*step]);
}
