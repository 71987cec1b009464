//! Lines the traces up as one graph, whose every number has a value from each trace.

use std::borrow::Cow;

use super::{Constant, Op, Scalar, Step, Trace};
use crate::element::Element;
use crate::error::Result;
use crate::sizes::Series;

/// A `Step` of every trace.
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<usize>,
    pub element: Element,
    pub shape: Vec<Series>,
    pub sizes: Vec<Series>,
    pub scalars: Vec<Vec<Scalar>>,
    pub data: Vec<Constant>,
}

pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<(String, usize)>,
}

pub(crate) fn merge(traces: &[Trace]) -> Result<Graph> {
    let fullest = traces.iter().max_by_key(|trace| trace.steps.len());
    let fullest = fullest.expect("the samples have been traced");
    let nodes = fullest.steps.iter().map(|step| {
        Ok(Node {
            op: step.op.clone(),
            inputs: step.inputs.clone(),
            element: Element::of(step.dtype, || step.op.describe())?,
            shape: vec![Vec::new(); step.shape.len()],
            sizes: vec![Vec::new(); step.sizes.len()],
            scalars: vec![Vec::new(); step.scalars.len()],
            data: Vec::new(),
        })
    });
    let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
    for trace in traces {
        for (node, step) in nodes.iter_mut().zip(align(fullest, trace)?) {
            append(&mut node.shape, &step.shape);
            append(&mut node.sizes, &step.sizes);
            append(&mut node.scalars, &step.scalars);
            node.data.extend(step.data.clone());
        }
    }
    let outputs = fullest.outputs.clone();
    Ok(Graph { nodes, outputs })
}

fn append<T: Copy>(columns: &mut [Vec<T>], row: &[T]) {
    for (column, &value) in columns.iter_mut().zip(row) {
        column.push(value);
    }
}

/// A step of `trace` for each of `fullest`.
fn align<'a>(fullest: &Trace, trace: &'a Trace) -> Result<Vec<Cow<'a, Step>>> {
    let form = |step: &Step| {
        (
            step.dtype,
            step.shape.len(),
            step.sizes.len(),
            step.scalars.len(),
        )
    };
    let mut aligned = Vec::new();
    // For each step of `fullest`, the step of `trace` that makes the same tensor.
    let mut same: Vec<usize> = Vec::new();
    let mut next = 0;
    for wanted in &fullest.steps {
        let inputs = wanted.inputs.iter().map(|&input| &same[input]);
        match trace.steps.get(next) {
            Some(step)
                if step.op == wanted.op
                    && form(step) == form(wanted)
                    && inputs.eq(&step.inputs) =>
            {
                aligned.push(Cow::Borrowed(step));
                same.push(next);
                next += 1;
            }
            _ if wanted.op.is_skippable() => {
                let input = same[wanted.inputs[0]];
                aligned.push(Cow::Owned(doing_nothing(wanted, &trace.steps[input].shape)));
                same.push(input);
            }
            step => return Err(fullest.difference(Some(&wanted.op), trace, step.map(|s| &s.op))),
        }
    }
    let outputs = fullest
        .outputs
        .iter()
        .map(|(name, step)| (name, same[*step]));
    if !outputs.eq(trace.outputs.iter().map(|(name, step)| (name, *step))) {
        let extra = trace.steps.get(next).map(|step| &step.op);
        return Err(fullest.difference(None, trace, extra));
    }
    Ok(aligned)
}

/// A skippable step, with the sizes at which it returns an input of this shape as it is.
fn doing_nothing(step: &Step, shape: &[i64]) -> Step {
    let sizes = match step.op {
        Op::Repeat(_) => vec![1],
        Op::Slice(_) => shape.iter().flat_map(|&size| [0, size]).collect(),
        _ => vec![0; step.sizes.len()],
    };
    Step {
        shape: shape.to_vec(),
        sizes,
        ..step.clone()
    }
}
