//! The operations that rearrange a tensor.

use super::Lowering;
use super::sizes::Scope;
use crate::error::Result;
use crate::manifest::{self, Value};
use crate::sizes::{Series, fixed, zip};
use crate::trace::merge::Node;

/// The most inputs of one `cat`.
const CAT_INPUTS: usize = 16;

impl Lowering<'_> {
    pub(super) fn reshape(&mut self, node: &Node) -> Result<Value> {
        let x = self.x_shape(node);
        let mut scope = Scope::new(node, x);
        let evident: Vec<_> = node
            .shape
            .iter()
            .map(|size| self.evident_size(size, x))
            .collect();
        let sizes = match evident.iter().filter(|size| size.is_none()).count() {
            0 | 1 => evident
                .into_iter()
                .map(|size| size.unwrap_or("-1".to_owned()))
                .collect(),
            _ => self.sizes(&node.shape, &mut scope)?,
        };
        Ok(self.scoped(
            scope,
            format!("reshape {{ sizes: {sizes:?} }}"),
            &self.x(node),
        ))
    }

    /// Broadcasts `x` to the node's shape.
    pub(super) fn expand(&mut self, x: &str, node: &Node) -> Result<Value> {
        let x_shape = if node.inputs.is_empty() {
            &[]
        } else {
            self.x_shape(node)
        };
        let mut scope = Scope::new(node, x_shape);
        let shape = self.sizes(&node.shape, &mut scope)?;
        Ok(self.scoped(scope, format!("expand {{ shape: {shape:?} }}"), x))
    }

    pub(super) fn repeat(&mut self, dim: usize, node: &Node) -> Result<Value> {
        let mut scope = Scope::new(node, self.x_shape(node));
        let mut times = vec!["1".to_owned(); node.shape.len()];
        times[dim] = self.size(&node.sizes[0], &mut scope)?;
        Ok(self.scoped(
            scope,
            format!("repeat {{ times: {times:?} }}"),
            &self.x(node),
        ))
    }

    pub(super) fn cat(&mut self, dim: usize, node: &Node) -> Value {
        let mut parts: Vec<_> = node
            .inputs
            .iter()
            .map(|&input| self.values[input].clone())
            .collect();
        while parts.len() > 1 {
            let joined = parts.chunks(CAT_INPUTS).map(|chunk| match chunk {
                [only] => only.clone(),
                _ => {
                    let mut written =
                        manifest::Node::new(format!("cat {{ dim: {dim} }}")).input("x", &chunk[0]);
                    for (index, part) in chunk.iter().enumerate().skip(1) {
                        written = written.input(&format!("x{index}"), part);
                    }
                    self.manifest.add(written)
                }
            });
            parts = joined.collect();
        }
        parts.swap_remove(0)
    }

    pub(super) fn slice(&mut self, steps: &[i64], node: &Node) -> Result<Value> {
        let (mut value, mut shape) = (self.x(node), self.x_shape(node).to_vec());
        for (dim, (range, &step)) in node.sizes.chunks(2).zip(steps).enumerate() {
            let (start, end, size) = (&range[0], &range[1], &shape[dim]);
            let stride = if step > 1 {
                format!(" step: {step}")
            } else {
                String::new()
            };
            if fixed(start) != Some(0) || end != size || step > 1 {
                let mut scope = Scope::new(node, &shape);
                let range = match (index(start, size), index(end, size)) {
                    (Some(start), _) if end == size => format!("start: {start}"),
                    (Some(start), Some(end)) => format!("start: {start} end: {end}"),
                    _ => {
                        let (start, end) =
                            (self.size(start, &mut scope)?, self.size(end, &mut scope)?);
                        format!("start_at: {start:?} end_at: {end:?}")
                    }
                };
                value = self.scoped(
                    scope,
                    format!("slice {{ dim: {dim} {range}{stride} }}"),
                    &value,
                );
            }
            // Burn takes the range first, and then walks it from its end.
            if step < 0 {
                value = self.apply(format!("flip {{ axes: {dim} }}"), &value);
            }
            if step < -1 {
                value = self.apply(format!("slice {{ dim: {dim} step: {} }}", -step), &value);
            }
            shape[dim] = node.shape[dim].clone();
        }
        Ok(value)
    }

    pub(super) fn slice_assign(&mut self, steps: &[i64], node: &Node) -> Result<Value> {
        let mut scope = Scope::new(node, self.x_shape(node));
        let mut other = self.values[node.inputs[1]].clone();
        let mut starts = Vec::new();
        for (dim, (range, &step)) in node.sizes.chunks(2).zip(steps).enumerate() {
            let mut start = range[0].clone();
            if step < 0 {
                other = self.apply(format!("flip {{ axes: {dim} }}"), &other);
                start = zip(&range[0], &range[1], |start, end| {
                    start + (end - 1 - start) % -step
                });
            }
            starts.push(self.size(&start, &mut scope)?);
        }
        let steps: Vec<_> = steps.iter().map(|step| step.abs()).collect();
        let written = scope.node(format!(
            "slice_assign {{ starts: {starts:?} steps: {steps:?} }}"
        ));
        Ok(self
            .manifest
            .add(written.input("x", &self.x(node)).input("other", &other)))
    }

    pub(super) fn pad(&mut self, mode: &str, node: &Node) -> Result<Value> {
        let mut attributes = format!("mode: {mode}");
        if let Some(values) = node.scalars.first() {
            let value = self.number("value", node, values)?;
            attributes += &format!(" value: {:?}", value.real());
        }
        self.padded(&node.sizes, &attributes, node)
    }

    /// The node's first input, with `padding` before and after each of its last axes.
    pub(super) fn padded(
        &mut self,
        padding: &[Series],
        attributes: &str,
        node: &Node,
    ) -> Result<Value> {
        let is_none = |pair: &&[Series]| pair.iter().all(|cells| fixed(cells) == Some(0));
        let padding = &padding[2 * padding.chunks(2).take_while(is_none).count()..];
        if padding.is_empty() {
            return Ok(self.x(node));
        }
        let mut scope = Scope::new(node, self.x_shape(node));
        let padding = self.sizes(padding, &mut scope)?;
        Ok(self.scoped(
            scope,
            format!("pad {{ padding: {padding:?} {attributes} }}"),
            &self.x(node),
        ))
    }

    pub(super) fn scoped(&mut self, scope: Scope, op: String, x: &str) -> Value {
        self.manifest.add(scope.node(op).input("x", x))
    }
}

/// The one index that gives `position` in an axis of `size`, if a slice clamps it and counts a
/// negative one from the end.
fn index(position: &Series, size: &Series) -> Option<i64> {
    let from_start = *position.iter().max()?;
    let from_end = zip(position, size, |position, size| position - size)
        .into_iter()
        .min()?;
    let gives = |at: &dyn Fn(i64) -> i64| {
        position
            .iter()
            .zip(size)
            .all(|(&position, &size)| at(size) == position)
    };
    if gives(&|size| from_start.min(size)) {
        return Some(from_start);
    }
    (from_end < 0 && gives(&|size| (size + from_end).max(0))).then_some(from_end)
}
