//! Chooses the sizes at which to trace, and finds the bounds that the user left out.

use std::collections::HashMap;

use super::{Axis, Point, Stated};
use crate::error::{Error, Result};
use crate::trace::{Trace, Tracer};

/// An axis with no more sizes than this is traced at every one.
const EXHAUSTIVE: usize = 512;
/// Any other is traced at this many of its least sizes, and more thinly from there on.
const DENSE: usize = 128;
/// How many sizes are traced on each side of the sample's, and below the greatest.
const NEAR: usize = 8;
/// Of each kind of point at which several axes change at once.
const JOINT: usize = 32;
/// Axes grow together until the product of their sizes has this many bits, as no request's has.
const JOINT_BITS: u32 = 32;
/// Each set of the first so many axes grows together.
const JOINT_AXES: usize = 6;
/// The search for an axis's greatest size ends here,
const CEILING: usize = 1 << 22;
/// or once `forward` builds this many bytes of constants for one size.
const CONSTANT_BYTES: usize = 1 << 20;

pub(crate) struct Survey<'a> {
    tracer: &'a Tracer<'a>,
    pub axes: Vec<Axis>,
    /// The sizes of each trace. The first is the samples'.
    pub points: Vec<Point>,
    pub traces: Vec<Trace>,
    indices: HashMap<Point, usize>,
    random: u64,
}

impl<'a> Survey<'a> {
    pub fn take(tracer: &'a Tracer<'a>, stated: &[Stated]) -> Result<Self> {
        let mut survey = Self {
            tracer,
            axes: Vec::new(),
            points: Vec::new(),
            traces: Vec::new(),
            indices: HashMap::new(),
            random: 0,
        };
        let samples: Point = stated.iter().map(|axis| axis.sample).collect();
        survey.require(samples.clone())?;
        tracer.check_repeatable(&samples, &survey.traces[0])?;
        for (index, given) in stated.iter().enumerate() {
            let axis = survey.bound(index, given)?;
            survey.sweep(index, &axis)?;
            survey.axes.push(axis);
        }
        if stated.len() > 1 {
            survey.combine(stated)?;
            survey.grow_together()?;
        }
        Ok(survey)
    }

    /// Traces at `point`, at which `forward` must run.
    pub fn require(&mut self, point: Point) -> Result<&Trace> {
        if let Some(&index) = self.indices.get(&point) {
            return Ok(&self.traces[index]);
        }
        let trace = self.tracer.trace(&point, self.traces.first())?;
        if let Some(first) = self.traces.first() {
            // Before the sizes grow, since an unrolled loop would grow with them.
            first.check_same_computation(&trace)?;
        }
        self.indices.insert(point.clone(), self.traces.len());
        self.points.push(point);
        Ok(self.traces.push_mut(trace))
    }

    /// The samples' sizes, but for one axis.
    fn along(&self, axis: usize, size: usize) -> Point {
        let mut point = self.points[0].clone();
        point[axis] = size;
        point
    }

    /// None if `forward` does not take this size.
    fn attempt(&mut self, axis: usize, size: usize) -> Result<Option<&Trace>> {
        match self.require(self.along(axis, size)) {
            Err(Error::Failed { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    fn bound(&mut self, index: usize, given: &Stated) -> Result<Axis> {
        let step = match given.multiple_of {
            Some(step) => step,
            None => self.find_step(index, given)?,
        };
        let least = match given.least {
            Some(least) => least.next_multiple_of(step),
            None if self.attempt(index, step)?.is_some() => step,
            None => self.find_edge(index, step, given.sample, step)?,
        };
        let greatest = match given.greatest {
            Some(greatest) => greatest - greatest % step,
            None => self.find_greatest(index, step, given.sample)?,
        };
        let axis = Axis {
            name: given.name.clone(),
            least,
            greatest,
            multiple_of: step,
        };
        // A size that ran while the bounds were sought, but that they exclude, says nothing of the
        // sizes that the server will take.
        let allowed = |point: &Point| axis.nearest(point[index]) == point[index];
        let mut kept = self.points.iter().map(allowed);
        self.traces.retain(|_| kept.next() == Some(true));
        self.points.retain(allowed);
        self.indices = self.points.iter().cloned().zip(0..).collect();
        Ok(axis)
    }

    /// The least divisor of the sample's size by which `forward` lets that size grow or shrink.
    fn find_step(&mut self, index: usize, given: &Stated) -> Result<usize> {
        let sample = given.sample;
        let bounds = given.least.unwrap_or(1)..=given.greatest.unwrap_or(usize::MAX);
        if bounds.start() == bounds.end() {
            return Ok(1);
        }
        for step in (1..=sample).filter(|&step| sample.is_multiple_of(step)) {
            for direction in [1, -1] {
                let sizes = (1..=NEAR as isize)
                    .filter_map(|count| {
                        sample.checked_add_signed(direction * count * step as isize)
                    })
                    .filter(|size| bounds.contains(size));
                let mut runs = false;
                for size in sizes {
                    runs = self.attempt(index, size)?.is_some();
                    if !runs {
                        break;
                    }
                }
                if runs {
                    return Ok(step);
                }
            }
        }
        Err(Error::Argument(format!(
            "the axis {:?} is not free: forward takes the sample's size, {sample}, but no range of \
             sizes around it. Fix the size by leaving the axis unnamed, or give its bounds",
            given.name
        )))
    }

    fn find_greatest(&mut self, index: usize, step: usize, sample: usize) -> Result<usize> {
        let mut size = sample;
        while size < CEILING {
            let next = (size + 1).next_power_of_two().next_multiple_of(step);
            match self.attempt(index, next)? {
                None => return self.find_edge(index, step, size, next),
                Some(trace) if trace.own_bytes >= CONSTANT_BYTES => return Ok(next),
                Some(_) => size = next,
            }
        }
        Ok(size)
    }

    /// The last size that `forward` takes, on the way from `good` to `bad`.
    fn find_edge(&mut self, index: usize, step: usize, good: usize, bad: usize) -> Result<usize> {
        if good.abs_diff(bad) <= step {
            return Ok(good);
        }
        let middle = (good / step).midpoint(bad / step) * step;
        match self.attempt(index, middle)? {
            Some(_) => self.find_edge(index, step, middle, bad),
            None => self.find_edge(index, step, good, middle),
        }
    }

    fn sweep(&mut self, index: usize, axis: &Axis) -> Result<()> {
        let (sample, step) = (self.points[0][index], axis.multiple_of);
        let dense = if axis.count() <= EXHAUSTIVE {
            EXHAUSTIVE
        } else {
            DENSE
        };
        let mut sizes: Vec<_> = axis.sizes().take(dense).collect();
        sizes.extend(axis.sizes().rev().take(NEAR));
        sizes.extend((0..=2 * NEAR).map(|i| (sample + i * step).saturating_sub(NEAR * step)));
        for power in (0..=axis.greatest.ilog2()).map(|exponent| 1usize << exponent) {
            let between = power + self.below(power);
            sizes.extend([power.saturating_sub(step), power, power + step, between]);
        }
        for size in sizes {
            self.require(self.along(index, axis.nearest(size)))?;
        }
        Ok(())
    }

    /// Changes the axes together: a product of sizes, or a comparison of two, shows only so.
    fn combine(&mut self, stated: &[Stated]) -> Result<()> {
        let axes = self.axes.clone();
        // The axes whose greatest size was found share the growth that each had alone.
        let reach = axes.iter().zip(stated).map(|(axis, given)| {
            let growth = (axis.greatest as f64 / given.sample as f64).powf(1.0 / axes.len() as f64);
            (given.greatest).unwrap_or((given.sample as f64 * growth) as usize)
        });
        let reach: Point = reach.collect();
        for round in 0..JOINT {
            let mut points = [const { Point::new() }; 4];
            for (index, (axis, &reach)) in axes.iter().zip(&reach).enumerate() {
                let is_high =
                    round == JOINT - 1 || round.checked_shr(index as u32).unwrap_or(0) % 2 == 1;
                let corner = if is_high { reach } else { axis.least };
                let equal = (round + 1) * axis.multiple_of;
                let small = axis.least + self.below(JOINT) * axis.multiple_of;
                let scale = self.below(reach.ilog2() as usize + 1);
                let any = 1 + self.below(reach >> scale);
                for (point, size) in points.iter_mut().zip([corner, equal, small, any]) {
                    point.push(axis.nearest(size));
                }
            }
            for point in points {
                self.require(point)?;
            }
        }
        Ok(())
    }

    /// Doubles each set of axes while the others keep the samples' sizes. The bounds allow these
    /// sizes, and `combine` stops short of them: with a free batch, at images of some hundred cells.
    fn grow_together(&mut self) -> Result<()> {
        let sets = 1u32..1 << self.axes.len().min(JOINT_AXES);
        for set in sets.filter(|set| set.count_ones() > 1) {
            for exponent in JOINT.ilog2()..=JOINT_BITS.div_ceil(set.count_ones()) {
                let mut point = self.points[0].clone();
                for (index, axis) in self.axes.iter().enumerate().take(JOINT_AXES) {
                    if set >> index & 1 == 1 {
                        point[index] = axis.nearest(1 << exponent);
                    }
                }
                match self.require(point) {
                    Ok(trace) if trace.own_bytes < CONSTANT_BYTES => {}
                    // A limit on a product of sizes, such as a table of positions, has no bound.
                    Ok(_) | Err(Error::Failed { .. }) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// A number below `limit`, from a fixed sequence, so that an export can be repeated.
    fn below(&mut self, limit: usize) -> usize {
        self.random =
            (self.random.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.random >> 32) as usize % limit
    }
}
