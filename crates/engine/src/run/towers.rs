//! An embedding model on a back end.

use std::rc::Rc;

use ocellus_plan::{Backend, Command, Spans};
use tokio::sync::Mutex;

use super::SharedBackend;
use super::encode::Encoder;
use crate::model::{EmbeddingModel, PicturePlan};
use crate::picture::PictureFile;
use crate::{Cancel, Result};

pub(crate) struct Towers {
    pub model: EmbeddingModel,
    pub backend: SharedBackend,
    /// One request at a time has the towers' buffers.
    turn: Mutex<()>,
}

impl Towers {
    pub fn new(backend: Box<dyn Backend>, model: EmbeddingModel) -> Self {
        Self { model, backend: SharedBackend::new(backend), turn: Mutex::new(()) }
    }

    /// The output for each picture. They go through the tower in batches.
    pub async fn pictures(
        &self,
        pictures: &[(Rc<PictureFile<'_>>, PicturePlan)],
        cancel: &Cancel,
    ) -> Result<Vec<Vec<f32>>> {
        let _turn = cancel.wait_for(self.turn.lock()).await?;
        let mut encoder = Encoder::new(&self.backend, self.model.vision.tower(), self.model.width, cancel);
        let mut outputs = Vec::new();
        for (file, plan) in pictures {
            outputs.push(encoder.add(std::slice::from_ref(file), plan).await?);
        }
        encoder.run_batch().await?;
        let reads: Vec<Command> = outputs.iter().map(|output| Command::Read(output.id.at(0), output.bytes)).collect();
        self.rows(&reads, cancel).await
    }

    /// The output for each text. Their `ids` follow each other, and each text has the tower's length.
    pub async fn texts(&self, ids: &[u32], cancel: &Cancel) -> Result<Vec<Vec<f32>>> {
        let tower = &self.model.text;
        let row_bytes = 4 * u64::from(self.model.width);
        let mut outputs = Vec::new();
        for ids in ids.chunks((tower.batch * tower.length) as usize) {
            let _turn = cancel.wait_for(self.turn.lock()).await?;
            let count = ids.len() as u32 / tower.length;
            self.backend.write(tower.ids.at(0), ids);
            self.backend.write(tower.positions.at(0), &(0..tower.length).cycle().take(ids.len()).collect::<Vec<u32>>());
            let spans = Spans::tiles(count, tower.length, tower.length, tower.length);
            let mut commands = vec![Command::Run(tower.program, vec![spans])];
            let last_rows = (1..=count).map(|text| u64::from(text * tower.length - 1));
            commands.extend(last_rows.map(|row| Command::Read(tower.output.at(row * row_bytes), row_bytes)));
            outputs.extend(self.rows(&commands, cancel).await?);
        }
        Ok(outputs)
    }

    /// Runs commands, and gives the vectors that they read.
    async fn rows(&self, commands: &[Command], cancel: &Cancel) -> Result<Vec<Vec<f32>>> {
        let bytes = self.backend.submit(commands, &cancel.goes_on()).await?.await?;
        Ok(bytes.chunks(4 * self.model.width as usize).map(bytemuck::pod_collect_to_vec).collect())
    }
}
