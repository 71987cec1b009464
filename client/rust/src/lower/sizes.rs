//! Writes the sizes that a node's attributes hold.

use super::Lowering;
use crate::error::{Error, Result};
use crate::manifest::{self, Value};
use crate::sizes::{Series, fixed};
use crate::trace::merge::Node;

const LIKE_PORTS: [&str; 8] = [
    "like", "like1", "like2", "like3", "like4", "like5", "like6", "like7",
];

/// What the size expressions of one node refer to.
pub(super) struct Scope<'a> {
    /// For errors.
    node: &'a Node,
    /// The shape of the input x, if the node has one.
    x: &'a [Series],
    /// The values at the `like` ports.
    likes: Vec<Value>,
}

impl<'a> Scope<'a> {
    pub fn new(node: &'a Node, x: &'a [Series]) -> Self {
        let likes = Vec::new();
        Self { node, x, likes }
    }

    /// A node of `op`, with the inputs that its expressions name.
    pub fn node(self, op: String) -> manifest::Node {
        let likes = LIKE_PORTS.iter().zip(&self.likes);
        likes.fold(manifest::Node::new(op), |node, (port, value)| {
            node.input(port, value)
        })
    }
}

impl Lowering<'_> {
    /// A number, a free axis or an axis of x. From these the server can prove sizes equal, which
    /// it needs in order to batch and to fuse.
    pub(super) fn evident_size(&self, size: &Series, x: &[Series]) -> Option<String> {
        let is_axis = |&axis: &usize| {
            self.points
                .iter()
                .map(|point| point[axis] as i64)
                .eq(size.iter().copied())
        };
        (fixed(size).map(|number| number.to_string()))
            .or_else(|| {
                (0..self.axes.len())
                    .find(is_axis)
                    .map(|axis| self.axes[axis].name.clone())
            })
            .or_else(|| {
                x.iter()
                    .position(|same| same == size)
                    .map(|axis| format!("x[{axis}]"))
            })
    }

    pub(super) fn try_size(&mut self, size: &Series, scope: &mut Scope) -> Option<String> {
        if let Some(text) = self.evident_size(size, scope.x) {
            return Some(text);
        }
        if let Some(&(bearer, axis)) = self.bearers.get(size) {
            let value = &self.values[bearer];
            let index = scope
                .likes
                .iter()
                .position(|like| like == value)
                .unwrap_or(scope.likes.len());
            if let Some(port) = LIKE_PORTS.get(index) {
                scope
                    .likes
                    .extend((index == scope.likes.len()).then(|| value.clone()));
                return Some(format!("{port}[{axis}]"));
            }
        }
        self.formulas
            .integer(size)
            .map(|formula| formula.text(self.axes))
    }

    pub(super) fn size(&mut self, size: &Series, scope: &mut Scope) -> Result<String> {
        (self.try_size(size, scope)).ok_or_else(|| self.no_formula("a size", scope.node, size))
    }

    pub(super) fn sizes(&mut self, sizes: &[Series], scope: &mut Scope) -> Result<Vec<String>> {
        sizes.iter().map(|size| self.size(size, scope)).collect()
    }

    /// For an attribute that the server takes only as a number.
    pub(super) fn number<T: Copy + PartialEq>(
        &self,
        what: &str,
        node: &Node,
        values: &[T],
    ) -> Result<T> {
        match values.iter().position(|value| *value != values[0]) {
            None => Ok(values[0]),
            Some(other) => Err(Error::Unsupported(format!(
                "{}: its {what} is another at {} than at {}",
                node.op.describe(),
                self.label(other),
                self.label(0)
            ))),
        }
    }

    pub(super) fn no_formula<T: PartialEq + ToString>(
        &self,
        what: &str,
        node: &Node,
        values: &[T],
    ) -> Error {
        let other = values
            .iter()
            .position(|value| *value != values[0])
            .unwrap_or(0);
        let [a, b] = [0, other]
            .map(|trace| format!("{} at {}", values[trace].to_string(), self.label(trace)));
        Error::NoFormula(format!("{what} of {} ({a}; {b})", node.op.describe()))
    }

    pub(super) fn label(&self, trace: usize) -> String {
        crate::sizes::label(self.axes.iter().map(|axis| &axis.name), &self.points[trace])
    }
}
