//! Writes the merged traces as the nodes of a manifest.
//!
//! Each of Burn's operations becomes the op of the same meaning, and the server's passes then make
//! fast ops of them. Every integer tensor is INT64 between the inputs and the outputs.

mod block;
mod constants;
mod layers;
mod math;
mod shapes;
mod sizes;

use std::collections::HashMap;

use burn::tensor::TensorData;

use crate::element::Element;
use crate::error::{Error, Result};
use crate::manifest::{self, Manifest, Value};
use crate::signature::Input;
use crate::sizes::formulas::Formulas;
use crate::sizes::{Axis, Point, Series};
use crate::trace::Op;
use crate::trace::merge::{Graph, Node};
use crate::weights::Weight;

pub(crate) struct Lowered {
    pub manifest: String,
    /// The tensors that the record needs beside the weights, by their paths.
    pub constants: Vec<(String, TensorData)>,
}

pub(crate) enum Outcome {
    Done(Lowered),
    /// The traces leave a formula in doubt until these sizes have been traced too.
    Doubts(Vec<Point>),
}

struct Lowering<'a> {
    nodes: &'a [Node],
    inputs: &'a [Input],
    weights: &'a [Weight],
    axes: &'a [Axis],
    points: &'a [Point],
    formulas: Formulas<'a>,
    manifest: Manifest<'a>,
    constants: Vec<(String, TensorData)>,
    /// The value of each node so far.
    values: Vec<Value>,
    /// For each node so far, whether it holds positions along an axis, or their differences.
    are_positions: Vec<bool>,
    /// For a size that changes, the latest node that has it, and the axis.
    bearers: HashMap<&'a Series, (usize, usize)>,
}

/// `types` are the outputs' on the real back end, whose indices may be wider than in a trace.
pub(crate) fn lower(
    graph: &Graph,
    inputs: &[Input],
    types: &[Element],
    weights: &[Weight],
    axes: &[Axis],
    points: &[Point],
) -> Result<Outcome> {
    let mut lowering = Lowering {
        nodes: &graph.nodes,
        inputs,
        weights,
        axes,
        points,
        formulas: Formulas::new(axes, points),
        manifest: Manifest::new(inputs, axes),
        constants: Vec::new(),
        values: Vec::new(),
        are_positions: Vec::new(),
        bearers: HashMap::new(),
    };
    for node in &graph.nodes {
        lowering.push(node)?;
    }
    if !lowering.formulas.doubts.is_empty() {
        return Ok(Outcome::Doubts(lowering.formulas.doubts));
    }
    let outputs = graph
        .outputs
        .iter()
        .zip(types)
        .map(|((name, index), &element)| {
            let mut value = lowering.values[*index].clone();
            // A manifest needs a node, even if it only returns an input.
            if element == Element::I32 || inputs.iter().any(|input| input.name == value) {
                value = lowering.cast(&value, element);
            }
            (name.clone(), value)
        });
    let outputs: Vec<_> = outputs.collect();
    Ok(Outcome::Done(Lowered {
        manifest: lowering.manifest.text(&outputs),
        constants: lowering.constants,
    }))
}

impl<'a> Lowering<'a> {
    fn push(&mut self, node: &'a Node) -> Result<()> {
        let are_positions = node.element == Element::I32
            && keeps_small(node)
            && node.inputs.iter().all(|&input| self.are_positions[input]);
        let mut value = self.lower(node)?;
        // Positions need no casts, which would hide a causal mask from the server's passes.
        if node.element == Element::I32 && may_overflow(&node.op) && !are_positions {
            value = self.cast(&value, Element::I32);
            value = self.widen(value, Element::I32);
        }
        for (axis, size) in node.shape.iter().enumerate() {
            self.formulas.learn(size);
            self.bearers.insert(size, (self.values.len(), axis));
        }
        self.values.push(value);
        self.are_positions.push(are_positions);
        Ok(())
    }

    fn lower(&mut self, node: &Node) -> Result<Value> {
        Ok(match &node.op {
            Op::Input(index) => self.widen(self.inputs[*index].name.clone(), node.element),
            Op::Weight(index) => self.stored(&self.weights[*index].path, node.element),
            Op::Data => self.data(node)?,
            Op::Fill => self.fill(node, &node.scalars[0])?,

            Op::Unary(name) => self.wired(format!("{name} {{}}"), &["x"], node),
            Op::Binary(name) => self.wired(format!("{name} {{}}"), &["x", "other"], node),
            Op::WithScalar(name) => self.with_scalar(name, node)?,
            Op::Along(name, dim) => self.along(name, *dim, node),
            Op::Reduce(name, axes) => self.reduce(name, axes.as_deref(), node)?,
            Op::Plain {
                text,
                ports,
                output,
            } => port(self.wired(text.clone(), ports, node), output),
            Op::MaskFill => self.mask_fill(node)?,
            Op::Clamp(sides) => self.clamp(sides, node)?,
            Op::Cast => {
                let value = self.cast(&self.x(node), node.element);
                self.widen(value, node.element)
            }

            Op::Reshape => self.reshape(node)?,
            Op::Expand => self.expand(&self.x(node), node)?,
            Op::Transpose(dims) => {
                self.wired(format!("transpose {{ dims: {dims:?} }}"), &["x"], node)
            }
            Op::Cat(dim) => self.cat(*dim, node),
            Op::Repeat(dim) => self.repeat(*dim, node)?,
            Op::Slice(steps) => self.slice(steps, node)?,
            Op::SliceAssign(steps) => self.slice_assign(steps, node)?,
            Op::Pad(mode) => self.pad(mode, node)?,

            Op::Linear => self.linear(node),
            Op::Layer {
                name,
                attributes,
                weights,
            } => self.layer(name, attributes, weights, &self.x(node), node),
            Op::Conv {
                stride,
                dilation,
                groups,
            } => self.conv(stride, dilation, *groups, node)?,
            Op::Pool(pool) => self.pool(pool, node)?,
            Op::AdaptiveAvgPool => self.adaptive_avg_pool(node)?,
            Op::Interpolate(attributes) => self.interpolate(attributes, node)?,
            Op::Prelu => self.prelu(node),
            Op::Attention {
                masked,
                biased,
                causal,
                softcap,
            } => self.attention([*masked, *biased, *causal], *softcap, node)?,
            Op::Recurrent {
                text,
                ports,
                output,
            } => port(self.recurrent(text, ports, node)?, output),
            Op::Unsupported(what) => return Err(Error::Unsupported(what.clone())),
        })
    }

    /// The value of the node's first input.
    fn x(&self, node: &Node) -> Value {
        self.values[node.inputs[0]].clone()
    }

    fn x_shape(&self, node: &Node) -> &'a [Series] {
        &self.nodes[node.inputs[0]].shape
    }

    /// Adds `op`, with the node's inputs at `ports`.
    fn wired(&mut self, op: String, ports: &[&str], node: &Node) -> Value {
        let written = self.wire(manifest::Node::new(op), ports, &node.inputs);
        self.manifest.add(written)
    }

    fn wire(&self, written: manifest::Node, ports: &[&str], inputs: &[usize]) -> manifest::Node {
        let wires = ports.iter().zip(inputs);
        wires.fold(written, |written, (port, &input)| {
            written.input(port, &self.values[input])
        })
    }

    fn apply(&mut self, op: impl Into<String>, x: &str) -> Value {
        self.manifest.add(manifest::Node::new(op).input("x", x))
    }

    fn combine(&mut self, name: &str, x: &str, other: &str) -> Value {
        let written = manifest::Node::new(format!("{name} {{}}"));
        self.manifest
            .add(written.input("x", x).input("other", other))
    }

    fn cast(&mut self, x: &str, element: Element) -> Value {
        self.apply(format!("cast {{ dtype: {} }}", element.name()), x)
    }

    /// A value of type `element`, in the type that the graph computes in.
    fn widen(&mut self, value: Value, element: Element) -> Value {
        match element {
            Element::I32 => self.cast(&value, Element::I64),
            _ => value,
        }
    }
}

/// Whether the node's integers stay far below 2^31, if those of its inputs do.
fn keeps_small(node: &Node) -> bool {
    let is_small = |value: f64| value.abs() < f64::from(1 << 24);
    match node.op {
        Op::Data => node.data.iter().all(|data| data.0.iter().all(is_small)),
        Op::WithScalar("add" | "sub") => node.scalars[0].iter().all(|value| is_small(value.real())),
        Op::Binary("add" | "sub") | Op::Reshape | Op::Expand | Op::Repeat(_) => true,
        _ => false,
    }
}

/// Whether the result may leave 32 bits, where Burn wraps it.
fn may_overflow(op: &Op) -> bool {
    match op {
        Op::Binary(name) | Op::WithScalar(name) => {
            matches!(
                *name,
                "add" | "sub" | "mul" | "matmul" | "bitwise_left_shift"
            )
        }
        Op::Reduce(name, _) => matches!(*name, "sum_dim" | "prod_dim"),
        Op::Along(name, _) => matches!(*name, "cumsum" | "cumprod"),
        _ => false,
    }
}

fn port(node: Value, output: &str) -> Value {
    match output {
        "" => node,
        _ => format!("{node}:{output}"),
    }
}

/// The type in which the graph computes an element of this type.
fn computed(element: Element) -> &'static str {
    match element {
        Element::I32 => Element::I64.name(),
        _ => element.name(),
    }
}
