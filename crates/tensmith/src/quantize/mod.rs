//! Quantizing compiles: gives the quantizer files to read and a way to run graphs, and packages its result.

mod engine;
mod samples;
mod sequence;
mod summary;
mod text;

use std::path::{Path, PathBuf};
use std::time::Instant;

use tensmith_import::Model;
use tensmith_ir::Graph;
use tensmith_package::{Package, RECIPE, RECIPE_DATA, RecipeFiles, Source};
use tensmith_quant::{
    Budget, Job, Layer, Mode, Options, Progress, Quantized, Range, RangeRule, Recipe, Samples, find_layers,
};

pub use self::engine::engine;
use self::samples::SampleFiles;
use self::sequence::Sequence;
use self::text::Lines;
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::targets::{self, Settings};

/// Where each layer's scheme comes from.
#[derive(Clone, Debug)]
pub enum Method {
    Mode(Mode),
    /// The mode, with as many layers made more exact as the budget needs.
    Within(Budget, Mode),
    Recipe(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub samples: Option<PathBuf>,
    /// With one, the samples are lines of text.
    pub tokenizer: Option<PathBuf>,
    pub ranges: RangeRule,
    /// Inputs' names and ranges.
    pub declared: Vec<(String, Range)>,
}

impl Request {
    /// What [`build`] would follow.
    pub fn recipe(&self, job: &Job<'_>, settings: &Settings) -> Result<Recipe> {
        Ok(match &self.method {
            Method::Mode(mode) => job.plan(*mode, &self.options(settings)?)?.0,
            Method::Within(budget, mode) => {
                job.quantize_within(*budget, *mode, &self.options(settings)?)?.recipe
            }
            Method::Recipe(path) => read_recipe(path, job.layers)?,
        })
    }

    /// Samples for a canonical graph. Where the files hold no state, they are successive calls.
    pub fn open_samples(
        &self,
        path: &Path,
        graph: &Graph,
        audience: Audience<'_>,
    ) -> Result<Box<dyn Samples>> {
        if let Some(tokenizer) = &self.tokenizer {
            return Ok(Box::new(Lines::open(path, tokenizer, graph)?));
        }
        let (files, is_complete) = SampleFiles::open(path, graph, audience.notice)?;
        if is_complete {
            return Ok(Box::new(files));
        }
        Ok(Box::new(Sequence::new(files, graph.clone(), engine().compile(graph)?)))
    }

    pub fn options(&self, settings: &Settings) -> Result<Options> {
        Ok(Options {
            machines: targets::machines(settings)?,
            ranges: self.ranges,
            declared: self.declared.clone(),
        })
    }
}

/// Who hears of the work while it goes on.
#[derive(Clone, Copy)]
pub struct Audience<'a> {
    pub progress: Progress<'a>,
    pub notice: &'a dyn Fn(&str),
}

/// The package, and a few lines on what was done to it.
pub fn build(
    model: Model,
    request: &Request,
    settings: &Settings,
    audience: Audience<'_>,
    dump: &mut Dump,
) -> Result<(Package, String)> {
    let graph = targets::canonicalize(model.graph, dump)?;
    let samples =
        request.samples.as_deref().map(|path| request.open_samples(path, &graph, audience)).transpose()?;
    let (start, layers) = (Instant::now(), find_layers(&graph));
    let samples = samples.as_deref();
    let job = Job { graph: &graph, layers: &layers, engine: engine(), samples, progress: audience.progress };
    let quantized = match &request.method {
        Method::Mode(mode) => job.quantize(*mode, &request.options(settings)?)?,
        Method::Within(budget, mode) => job.quantize_within(*budget, *mode, &request.options(settings)?)?,
        Method::Recipe(path) => job.follow(read_recipe(path, &layers)?)?,
    };
    dump.graph("quantize", start.elapsed(), &quantized.graph)?;
    package(quantized, &layers, Source { format: model.format, operators: model.operators }, settings, dump)
}

/// Compiles a quantized graph, and puts its recipe beside it.
pub fn package(
    Quantized { graph, recipe, report }: Quantized,
    layers: &[Layer],
    source: Source,
    settings: &Settings,
    dump: &mut Dump,
) -> Result<(Package, String)> {
    let mut package =
        targets::build_canonical(tensmith_passes::remove_dead_code(&graph)?, source, settings, dump)?;
    let (text, data) = recipe.encode(layers);
    package.manifest.recipe = Some(if data.is_some() { RecipeFiles::TextAndData } else { RecipeFiles::Text });
    package.files.push((RECIPE.into(), text.into()));
    package.files.extend(data.map(|data| (RECIPE_DATA.into(), data.into())));
    let summary = summary::describe(&report, package.manifest.memory.weights_bytes);
    Ok((package, summary))
}

/// A package's folder stands for the recipe in it.
pub fn read_recipe(path: &Path, layers: &[Layer]) -> Result<Recipe> {
    let path = &if path.is_dir() { path.join(RECIPE) } else { path.into() };
    let read_data = || {
        let data = files::read(&files::folder_of(path).join(RECIPE_DATA));
        let hint = "keep that file beside the recipe, or remove the recipe's \"data\" line to do without it";
        Ok(data.map_err(|failure| failure.with_hint(hint))?.into())
    };
    Recipe::decode(layers, &files::read(path)?, read_data).map_err(|error| Failure::from(error).in_file(path))
}
