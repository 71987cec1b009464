//! Writes `model.pbtxt`.

use std::collections::{HashMap, HashSet};
use std::fmt::{Debug, Write};

use crate::element::Element;
use crate::folder::{EXAMPLE, RECORD};
use crate::signature::Input;
use crate::sizes::Axis;

/// The name of an input, or of a node's output.
pub(crate) type Value = String;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    /// As in `relu {}`.
    op: String,
    weights: Option<String>,
    inputs: Vec<(String, Value)>,
}

impl Node {
    pub fn new(op: impl Into<String>) -> Self {
        Self {
            op: op.into(),
            ..Self::default()
        }
    }

    pub fn input(mut self, port: &str, value: &str) -> Self {
        self.inputs.push((port.to_owned(), value.to_owned()));
        self
    }

    pub fn weights(mut self, path: &str) -> Self {
        self.weights = Some(path.to_owned());
        self
    }
}

pub(crate) struct Manifest<'a> {
    inputs: &'a [Input],
    axes: &'a [Axis],
    nodes: Vec<(Value, Node)>,
    names: HashMap<Node, Value>,
}

impl<'a> Manifest<'a> {
    pub fn new(inputs: &'a [Input], axes: &'a [Axis]) -> Self {
        Self {
            inputs,
            axes,
            nodes: Vec::new(),
            names: HashMap::new(),
        }
    }

    /// Returns the node's first output. A node that is there already is not added again.
    pub fn add(&mut self, node: Node) -> Value {
        if let Some(name) = self.names.get(&node) {
            return name.clone();
        }
        // The name of an input has no dot.
        let op = node.op.split(' ').next().unwrap_or_default();
        let name = format!("{op}.{}", self.nodes.len());
        self.names.insert(node.clone(), name.clone());
        self.nodes.push((name.clone(), node));
        name
    }

    /// Leaves out the nodes that no output depends on.
    pub fn text(&self, outputs: &[(String, Value)]) -> String {
        let mut lines = vec![
            "# Exported from Burn by kiln-burn.".to_owned(),
            "format: 1".to_owned(),
            format!("record: {RECORD:?}"),
            format!("example: {EXAMPLE:?}"),
            String::new(),
        ];
        lines.extend(self.inputs.iter().map(|input| self.declare(input)));
        let declare =
            |(name, value): &(_, _)| format!("output {{ name: {name:?} value: {value:?} }}");
        lines.extend(outputs.iter().map(declare));
        lines.push(String::new());

        let mut needed: HashSet<_> = outputs.iter().map(|(_, value)| node_of(value)).collect();
        for (name, node) in self.nodes.iter().rev() {
            if needed.contains(name.as_str()) {
                needed.extend(node.inputs.iter().map(|(_, value)| node_of(value)));
            }
        }
        for (name, node) in self
            .nodes
            .iter()
            .filter(|(name, _)| needed.contains(name.as_str()))
        {
            let mut line = format!("node {{ name: {name:?} op {{ {} }}", node.op);
            if let Some(path) = &node.weights {
                _ = write!(line, " weights: \"{path}\"");
            }
            for (port, value) in &node.inputs {
                _ = write!(line, " inputs {{ key: {port:?} value: {value:?} }}");
            }
            lines.push(line + " }");
        }
        lines.join("\n") + "\n"
    }

    fn declare(&self, input: &Input) -> String {
        let sizes = input.axes.iter().zip(input.sample.shape().iter());
        let shape: Vec<_> = sizes
            .map(|(axis, &size)| if axis.is_empty() { size as i64 } else { -1 })
            .collect();
        let (name, dtype, axes) = (&input.name, Element::name(input.element), &input.axes);
        let mut text =
            format!("input {{\n  name: {name:?} dtype: {dtype} shape: {shape:?} axes: {axes:?}\n");
        for axis in self.axes.iter().filter(|axis| axes.contains(&axis.name)) {
            let Axis {
                name,
                least,
                greatest,
                multiple_of,
            } = axis;
            _ = write!(
                text,
                "  bounds {{ axis: {name:?} min: {least} max: {greatest}"
            );
            if *multiple_of > 1 {
                _ = write!(text, " multiple_of: {multiple_of}");
            }
            text += " }\n";
        }
        text + "}"
    }
}

fn node_of(value: &str) -> &str {
    value.split(':').next().unwrap_or(value)
}

/// An attribute that is one number in a 1-D op, and a list in the others.
pub(crate) fn list<T: Debug>(values: &[T]) -> String {
    match values {
        [only] => format!("{only:?}"),
        _ => format!("{values:?}"),
    }
}
